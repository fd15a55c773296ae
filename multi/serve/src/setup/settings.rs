//! The settings of one device: those that every device has, and the plugin's own.

use super::adapting::Layout;
use super::list::MAX_WORKERS;
use infermux_runtime::Device;
use infermux_sched::{MILLISECOND, NEVER, Nanos};
use infermux_types::{Result, bail, error, text};

const COMMON_KEYS: [&str; 5] = ["workers", "isolate", "hang_ms", "timeout_ms", "model_layout"];
/// Listed by a device that hands its settings on to an engine, which alone knows the keys.
const ANY_KEY: &str = "*";

#[derive(Default)]
pub(super) struct Settings {
    pub(super) workers: Option<usize>,
    pub(super) isolate: Option<bool>,
    pub(super) hang_after: Option<Nanos>,
    pub(super) timeout: Option<Nanos>,
    pub(super) layout: Option<Layout>,
    pub(super) own: Vec<(String, String)>,
}

impl Settings {
    /// Whether the device is known to have a key.
    pub(super) fn has(device: &Device, key: &str) -> bool {
        COMMON_KEYS.contains(&key) || device.settings.iter().any(|known| known == key)
    }

    /// As [`set`](Self::set), but the device string's number of workers stands, and a key that it lacks is passed over.
    pub(super) fn suggest(&mut self, device: &Device, key: &str, value: &str) -> Result<()> {
        let is_open = key != "workers" || self.workers.is_none();
        if is_open && (Self::has(device, key) || Self::has(device, ANY_KEY)) {
            self.set(device, key, value)
        } else {
            Ok(())
        }
    }

    /// A later value of a key replaces an earlier one.
    pub(super) fn set(&mut self, device: &Device, key: &str, value: &str) -> Result<()> {
        let wrong = |takes: &str| error!(BadConfig, "{}: {key}={value} is wrong: it takes {takes}", device.name);
        let time = || match value.parse::<Nanos>() {
            Ok(0) => Ok(NEVER),
            Ok(milliseconds) => Ok(milliseconds.saturating_mul(MILLISECOND)),
            Err(_) => Err(wrong("whole milliseconds, or 0 for never")),
        };
        match key {
            "workers" => {
                let count = value.parse().ok().filter(|count| (1..=MAX_WORKERS).contains(count));
                self.workers = Some(count.ok_or_else(|| wrong(&format!("1 to {MAX_WORKERS}")))?);
            }
            "isolate" => self.isolate = Some(value.to_ascii_lowercase().parse().map_err(|_| wrong("true or false"))?),
            "hang_ms" => self.hang_after = Some(time()?),
            "timeout_ms" => self.timeout = Some(time()?),
            "model_layout" if value.eq_ignore_ascii_case("nchw") => self.layout = Some(Layout::ChannelsFirst),
            "model_layout" if value.eq_ignore_ascii_case("nhwc") => self.layout = Some(Layout::ChannelsLast),
            "model_layout" => return Err(wrong("nchw or nhwc")),
            _ if device.settings.iter().any(|known| known == key || known == ANY_KEY) => {
                self.own.retain(|(earlier, _)| earlier != key);
                self.own.push((key.into(), value.into()));
            }
            _ => {
                let known = text::list(device.settings.iter().map(String::as_str).chain(COMMON_KEYS));
                bail!(BadConfig, "{} has no setting {key:?}; it has {known}", device.name);
            }
        }
        Ok(())
    }
}
