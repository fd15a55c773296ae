//! What a device can do with the settings that it has been given.

use infermux_types::{DeviceCapabilities, Precision};

/// The answer of [`Device::capabilities`](crate::Device::capabilities).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Capabilities {
    /// Those in which it can compute a model of 32-bit floats. There are none if its plugin does not say.
    pub precisions: Vec<Precision>,
    /// The narrowest that the settings allow it, if they name one.
    pub allowed_precision: Option<Precision>,
    /// It shares the processor's cores out among its workers, so other numbers of workers are worth trying.
    pub divides_cores: bool,
    /// Its workers share one pool of threads, so it suits any number of requests in flight.
    pub shares_threads: bool,
    /// It is worth compiling for one shape.
    pub gains_from_fixed_shapes: bool,
}

impl Capabilities {
    pub(crate) fn new(stated: &DeviceCapabilities, settings: &[(String, String)]) -> Self {
        let value = |key: &Option<String>| settings.iter().find(|it| Some(&it.0) == key.as_ref()).map(|it| &it.1);
        let shares_threads = value(&stated.shared_threads_setting).is_some();
        let may_fix_shapes = value(&stated.fix_shapes_setting).is_none_or(|value| value.eq_ignore_ascii_case("true"));
        Self {
            precisions: stated.precisions.clone(),
            allowed_precision: value(&stated.precision_setting).and_then(|value| value.parse().ok()),
            divides_cores: stated.threads_setting.is_some()
                && value(&stated.threads_setting).is_none()
                && !shares_threads,
            shares_threads,
            gains_from_fixed_shapes: stated.fix_shapes_setting.is_some() && may_fix_shapes,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether it divides the cores, shares threads and gains from fixed shapes.
    fn with(stated: &DeviceCapabilities, key: &str, value: &str) -> [bool; 3] {
        let found = Capabilities::new(stated, &[(key.into(), value.into())]);
        [found.divides_cores, found.shares_threads, found.gains_from_fixed_shapes]
    }

    #[test]
    fn a_setting_means_what_the_plugin_states_whatever_its_name() {
        let mut stated = DeviceCapabilities::default();
        stated.threads_setting = Some("lanes".into());
        stated.shared_threads_setting = Some("pool".into());
        stated.fix_shapes_setting = Some("static".into());
        let stated = DeviceCapabilities::from_abi(&stated.to_abi()).unwrap();
        assert_eq!(with(&stated, "threads", "2"), [true, false, true]);
        assert_eq!(with(&stated, "lanes", "2"), [false, false, true]);
        assert_eq!(with(&stated, "pool", "0"), [false, true, true]);
        assert_eq!(with(&stated, "static", "false"), [true, false, false]);
    }

    #[test]
    fn a_plugin_that_states_nothing_has_the_documented_keys() {
        let stated = DeviceCapabilities::by_usual_keys(&["threads", "fix_shapes", "precision"].map(Into::into));
        assert_eq!(with(&stated, "fix_shapes", "True"), [false, false, true]);
        let found = Capabilities::new(&stated, &[("precision".into(), "BF16".into())]);
        assert_eq!(found.allowed_precision, Some(Precision::Bf16));
    }
}
