use infermux_types::Error;

/// A change in one of a model's devices.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceEvent {
    /// The device's name.
    pub device: String,
    /// What happened to it.
    pub change: Change,
}

/// What happened to a device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Change {
    /// It is compiling the model.
    #[non_exhaustive]
    Compiling {
        /// What it is doing.
        step: String,
        /// How far that has come, from 0 to 1.
        done: f32,
    },
    /// It has compiled, and serves.
    Ready,
    /// It cannot run the model.
    Unavailable(Error),
    /// A request on it is overdue. Until that returns, it gets only what no other device can take.
    Overdue,
    /// It is out of service, and is being probed.
    Quarantined(Error),
    /// It passed a probe, and serves again.
    Readmitted,
}
