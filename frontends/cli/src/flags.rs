//! The flags that commands share, and the model that they describe.

use crate::options::OptionFlags;
use crate::{Global, Stop, console};
use indicatif::ProgressBar;
use infermux::{Change, CompileOptions, DeviceEvent, Model, ModelFiles};
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

#[derive(Clone, clap::Args)]
pub struct ModelFlags {
    /// The model; repeat it to give a device its own file
    #[arg(short, long = "model", alias = "m", required = true, value_name = "[DEVICE=]PATH")]
    pub models: Vec<OsString>,
    /// A device, or a list such as MULTI:GPU,DLA0,DLA1 [default: MULTI, which is every device that can take the model]
    #[arg(short, long, aliases = ["d", "device"], allow_hyphen_values = true)]
    pub devices: Option<String>,
    #[command(flatten)]
    pub options: OptionFlags,
}

pub fn parse_setting(text: &str) -> Result<[String; 3], &'static str> {
    let parts =
        text.split_once(':').and_then(|(device, rest)| rest.split_once('=').map(|(key, value)| [device, key, value]));
    parts.map(|parts| parts.map(|part| part.trim().into())).ok_or("write it as DEVICE:key=value, such as CPU:threads=2")
}

/// Splits `DEVICE=PATH`, unless the whole is a file's name.
pub fn split_model(argument: &OsStr) -> (Option<&str>, &Path) {
    let bytes = argument.as_bytes();
    let split = bytes.iter().position(|&byte| byte == b'=').filter(|_| !Path::new(argument).exists());
    match split
        .and_then(|at| Some((str::from_utf8(&bytes[..at]).ok()?, at)))
        .filter(|(device, _)| !device.contains('/'))
    {
        Some((device, at)) => (Some(device), OsStr::from_bytes(&bytes[at + 1..]).as_ref()),
        None => (None, argument.as_ref()),
    }
}

impl ModelFlags {
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.models.iter().map(|model| split_model(model).1)
    }

    /// The file for every device that has none of its own.
    pub fn common_path(&self) -> Option<&Path> {
        self.models.iter().map(|model| split_model(model)).find(|(device, _)| device.is_none()).map(|(_, path)| path)
    }

    pub fn files(&self) -> Result<ModelFiles, String> {
        let (common, own): (Vec<_>, Vec<_>) =
            self.models.iter().map(|model| split_model(model)).partition(|(device, _)| device.is_none());
        let files = match common[..] {
            [] => ModelFiles::default(),
            [(_, path)] => path.into(),
            [.., (_, path)] => {
                return Err(format!(
                    "two models were given for all devices: to give a model to one device, write -m DEVICE={}",
                    path.display()
                ));
            }
        };
        Ok(own.into_iter().fold(files, |files, (device, path)| files.with(device.unwrap_or_default(), path)))
    }

    /// The user's options, over those that the command would choose. They show the progress of compiling.
    pub fn options(&self, defaults: CompileOptions) -> CompileOptions {
        let (options, bars) = (self.options.over(defaults), Mutex::default());
        options.on_event(move |event| bars.lock().into_iter().for_each(|mut bars| show_compiling(&mut bars, event)))
    }

    pub fn compile(&self, global: &Global, devices: &str, options: CompileOptions) -> Result<Model, Stop> {
        Ok(global.core()?.compile_with(self.files()?, devices, options)?)
    }

    pub fn devices(&self) -> &str {
        self.devices.as_deref().unwrap_or("MULTI")
    }
}

/// Whether the user typed `CPU`, in any spelling.
pub fn names_processor(typed: &str) -> bool {
    typed.parse::<infermux_types::DeviceName>().is_ok_and(|name| name.is_processor())
}

fn show_compiling(bars: &mut HashMap<String, ProgressBar>, event: &DeviceEvent) {
    let Change::Compiling { step, done, .. } = &event.change else { return drop(bars.remove(&event.device)) };
    let bar = bars.entry(event.device.clone()).or_insert_with(|| console::progress_bar(100, "{elapsed}"));
    bar.set_message(format!("{}: {}", event.device, console::plain(step)));
    bar.set_position((done * 100.0) as u64);
}

/// Ends a model without waiting for a device that is hung or still compiling.
pub fn close(model: &Model) {
    model.shutdown(Duration::ZERO);
}
