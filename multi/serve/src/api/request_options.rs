use std::time::Duration;

/// The options of one request, for [`Model::request_with`](crate::Model::request_with) and
/// [`Request::set_options`](crate::Request::set_options). An option that is not set leaves the request as it was.
///
/// ```no_run
/// # use infermux_multi as infermux;
/// # fn f(model: infermux::Model) -> infermux_types::Result<()> {
/// let options = infermux::RequestOptions::new().device("GPU").deadline(std::time::Duration::from_millis(50));
/// let request = model.request_with(&options)?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RequestOptions {
    pub(super) deadline: Option<Duration>,
    pub(super) device: Option<String>,
    pub(super) zeroing: Option<bool>,
    pub(super) wait_for_memory: Option<bool>,
    pub(super) on_calling_thread: Option<bool>,
}

impl RequestOptions {
    /// No option is set.
    pub fn new() -> Self {
        Self::default()
    }

    /// The request fails with `Expired` if it has not finished this long after its start. This takes the place of the
    /// model's [`deadline`](crate::CompileOptions::deadline).
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// The request stays on one device, or one family, and does not fail over to others.
    pub fn device(self, device: impl Into<String>) -> Self {
        Self { device: Some(device.into()), ..self }
    }

    /// With `false`, lent buffers are not zeroed first. They then hold the inputs of earlier requests, so write all of
    /// each.
    pub fn zeroing(self, zeroing: bool) -> Self {
        Self { zeroing: Some(zeroing), ..self }
    }

    /// With `false`, asking for an input's buffer never waits for a device to allocate it. Until the device has, the
    /// input gets ordinary memory, and the result counts the copy. That is the default for a request from
    /// [`request_async`](crate::Model::request_async).
    pub fn wait_for_memory(self, waits: bool) -> Self {
        Self { wait_for_memory: Some(waits), ..self }
    }

    /// With `true`, [`start`](crate::Request::start) computes on the calling thread wherever
    /// [`run`](crate::Request::run) would, which saves waking a worker. With `false` neither does, so the caller stays
    /// free to cancel the request.
    pub fn on_calling_thread(self, allowed: bool) -> Self {
        Self { on_calling_thread: Some(allowed), ..self }
    }
}
