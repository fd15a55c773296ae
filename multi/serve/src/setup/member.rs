//! One device of a model, with its file and settings.

use super::adapting::Layout;
use super::options::CompileOptions;
use super::settings::Settings;
use crate::background::{Supervisor, Work};
use infermux_runtime::{CompileArgs, Device, Domain};
use infermux_sched::{MemberConfig, MemberId, NEVER, Nanos, SECOND};
use infermux_types::{Result, Shape, bail, error, text};
use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

/// The name of that hardware, in the ABI.
const PROCESSOR: &str = "cpu";
const DEFAULT_TIMEOUT: Nanos = 60 * SECOND;

/// A device that a device string has picked.
pub(super) struct Choice {
    pub(super) device: Arc<Device>,
    pub(super) named: bool,
    pub(super) workers: Option<usize>,
}

/// One device of a model.
pub(crate) struct Member {
    pub(crate) device: Arc<Device>,
    pub(crate) label: String,
    /// Whether the user named it, and so must be told if it cannot be used.
    pub(crate) named: bool,
    pub(crate) has_common_file: bool,
    pub(crate) args: CompileArgs,
    pub(crate) layout: Option<Layout>,
    /// Its file and those of its weights, as they were at first.
    files: Vec<(PathBuf, Option<FileVersion>)>,
    pub(crate) is_isolated: bool,
    /// The machine gives it these, and the ids in `config`, when it admits the model.
    pub(crate) supervisor: Option<Arc<Supervisor>>,
    pub(crate) domain: Domain,
    /// Whether the watchdog covers it. If so, it gets neither the caller's thread nor the caller's output buffers.
    pub(crate) watched: bool,
    hang_after_if_watched: Option<Nanos>,
    pub(crate) config: MemberConfig,
}

type FileVersion = (u64, Option<SystemTime>);

pub(super) fn check_file(path: &Path) -> Result<FileVersion> {
    let unreadable = |why| error!(BadModel, "cannot read the model {}: {why}", path.display());
    let file = path.metadata().map_err(unreadable)?;
    if !file.is_file() {
        bail!(
            BadModel,
            "the model {} is {}",
            path.display(),
            if file.is_dir() { "a folder, not a file" } else { "not a regular file" }
        );
    }
    if file.len() == 0 {
        bail!(BadModel, "the model {} is empty", path.display());
    }
    Ok((file.len(), file.modified().ok()))
}

impl Member {
    pub(crate) fn file_name(&self) -> Cow<'_, str> {
        text::file_name(self.args.path.as_ref())
    }

    pub(super) fn isolate(&mut self) {
        self.is_isolated = true;
        self.config.can_hang = true;
        if !std::mem::replace(&mut self.watched, true) {
            self.config.hang_after = self.hang_after_if_watched;
            self.config.timeout = self.args.timeout.map_or(NEVER, |timeout| timeout.as_nanos() as Nanos);
        }
    }

    #[inline]
    pub(crate) fn computes_on_our_threads(&self) -> bool {
        self.config.is_processor && !self.is_isolated
    }

    /// What a call to its plugin counts as. `id` is its own.
    pub(crate) fn work(&self, id: MemberId) -> Work {
        if self.watched { Work::MayHang(id) } else { Work::Sure }
    }

    /// A device that is compiled again must not come back with other weights than its peers have.
    pub(crate) fn check_file_unchanged(&self) -> Result<()> {
        if let Some((path, _)) = self.files.iter().find(|(path, version)| check_file(path).ok() != *version) {
            bail!(
                BadModel,
                "{} has changed or gone since the model was compiled, and the devices must not differ: compile the model again",
                path.display()
            );
        }
        Ok(())
    }
}

pub(super) fn member(
    choice: Choice,
    path: &Path,
    weight_files: &[PathBuf],
    has_common_file: bool,
    settings: Settings,
    options: &CompileOptions,
) -> Result<Member> {
    let device = choice.device;
    if device.timing_only && !options.timing_only {
        bail!(
            BadConfig,
            "{} is simulated with compute = false, so it gives no results: only a benchmark can use it",
            device.name
        );
    }
    // The process may change its folder before a lost device is compiled again.
    let absolute = |path: &Path| std::path::absolute(path).unwrap_or_else(|_| path.into()).into_os_string();
    let timeout = settings.timeout.unwrap_or(DEFAULT_TIMEOUT);
    let args = CompileArgs {
        path: absolute(path),
        hint: options.hint,
        workers: settings.workers,
        settings: settings.own,
        shapes: options
            .shapes
            .0
            .iter()
            .map(|(name, shape)| Ok((name.clone(), Shape::new(shape)?)))
            .collect::<Result<_>>()?,
        cache_dir: options.cache_dir.as_deref().map(absolute),
        timeout: (timeout != NEVER).then(|| std::time::Duration::from_nanos(timeout)),
    };
    check_file(path)?;
    let files = weight_files.iter().map(PathBuf::as_path).chain([path]);
    let files = files.map(|file| (absolute(file).into(), check_file(file).ok())).collect();
    let watched = device.can_hang || [settings.hang_after, settings.timeout].iter().flatten().any(|&it| it != NEVER);
    Ok(Member {
        label: device.name.to_string(),
        named: choice.named,
        has_common_file,
        args,
        layout: settings.layout,
        files,
        is_isolated: false,
        supervisor: None,
        domain: device.domain.clone(),
        watched,
        hang_after_if_watched: settings.hang_after,
        config: MemberConfig {
            is_processor: device.hardware_name() == PROCESSOR,
            can_hang: device.can_hang,
            hang_after: if watched { settings.hang_after } else { Some(NEVER) },
            timeout: if watched { timeout } else { NEVER },
            ..MemberConfig::default()
        },
        device,
    })
}
