//! Resolves a device string against the devices that are here.

use super::list::{DeviceList, Item};
use super::settings::Settings;
use super::{CompileOptions, Layout, ModelFiles, Stated};
use infermux_runtime::isolate::Isolator;
use infermux_runtime::{CompileArgs, Device, Domain, Registry};
use infermux_sched::{DeviceConfig, MAX_DEVICES, NEVER, Nanos, SECOND};
use infermux_types::{DeviceName, Error, OVERRIDES_SETTING, Result, Shape, bail, error};
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::SystemTime;

const DEFAULT_TIMEOUT: Nanos = 60 * SECOND;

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
    pub(crate) isolator: Option<Arc<Isolator>>,
    pub(crate) domain: Domain,
    /// Whether the watchdog covers it. If so, it gets neither the caller's thread nor the caller's output buffers.
    pub(crate) watched: bool,
    pub(crate) config: DeviceConfig,
    /// Allocations that were given up on, and have not returned.
    pub(crate) late_allocations: AtomicUsize,
}

pub(crate) struct Lineup {
    pub(crate) members: Vec<Member>,
    /// Devices that were named but are not here, and why.
    pub(crate) absent: Vec<(DeviceName, Error)>,
    pub(crate) stated: Stated,
}

struct Choice {
    device: Arc<Device>,
    named: bool,
    workers: Option<usize>,
}

type FileVersion = (u64, Option<SystemTime>);

fn check_file(path: &Path) -> Result<FileVersion> {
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
    pub(crate) fn path(&self) -> &Path {
        self.args.path.as_ref()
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

/// Values that the user addressed to devices or to families.
struct Addressed<'r, T> {
    registry: &'r Registry,
    values: Vec<(DeviceName, T)>,
}

impl<'r, T> Addressed<'r, T> {
    fn parse<'a>(registry: &'r Registry, values: impl Iterator<Item = (&'a String, T)>) -> Result<Self> {
        let parse = |(name, value): (&String, T)| {
            let name: DeviceName = name.parse()?;
            registry.check_known(&name.family).map(|()| (name, value))
        };
        let mut values = values.map(parse).collect::<Result<Vec<_>>>()?;
        values.sort_by_key(|(name, _)| name.index.is_some());
        Ok(Self { registry, values })
    }

    /// The values of its kind, then its family's, then its own. Each comes with the name that it was given to.
    fn of(&self, device: &Device) -> Vec<&(DeviceName, T)> {
        let mut values: Vec<_> = self.values.iter().filter(|(name, _)| self.registry.means(name, device)).collect();
        values.sort_by_key(|(name, _)| name.family == device.name.family);
        values
    }
}

impl Lineup {
    pub(crate) fn choose(
        registry: &Registry,
        files: &ModelFiles,
        devices: &str,
        options: &CompileOptions,
        read: fn(&Path) -> Stated,
    ) -> Result<Self> {
        let list = DeviceList::parse(devices)?;
        list.items.iter().try_for_each(|item| registry.check_known(&item.name.family))?;
        let own_files = Addressed::parse(registry, files.by_device.iter().map(|(device, path)| (device, path)))?;
        let settings =
            Addressed::parse(registry, options.settings.iter().map(|(device, key, value)| (device, (key, value))))?;
        if let Some(common) = &files.common {
            check_file(common)?;
        }
        if options.max_requests == Some(0) {
            bail!(BadConfig, "max_requests must be at least 1");
        }
        let file_of = |device: &Device| own_files.of(device).last().map(|(_, path)| *path).or(files.common.as_ref());

        let stated = files.common.as_deref().map(read).unwrap_or_default();
        let mut lineup = Self { members: Vec::new(), absent: Vec::new(), stated };
        let mut chosen = match list.items.iter().all(|item| item.excluded) {
            true => every_able_device(registry, &list, options, &file_of),
            false => list
                .items
                .iter()
                .filter(|item| !item.excluded)
                .flat_map(|item| lineup.find(registry, item, list.is_list))
                .collect(),
        };
        chosen.retain(|choice| {
            !list.items.iter().any(|item| item.excluded && registry.excludes(&item.name, &choice.device))
        });
        // `GPU` may mean a device that the list also names.
        let mut seen = HashSet::new();
        chosen.retain(|choice| seen.insert(choice.device.name.clone()));
        if chosen.len() > MAX_DEVICES {
            bail!(BadConfig, "{devices} has {} devices, and the limit is {MAX_DEVICES}", chosen.len());
        }
        let mut isolated = Vec::new();
        for choice in chosen {
            let Some(path) = file_of(&choice.device) else {
                lineup.absent.push((choice.device.name.clone(), error!(BadModel, "no model file was given for it")));
                continue;
            };
            let mut own = Settings { workers: choice.workers, ..Settings::default() };
            let has_defaults = Some(path) == files.common.as_ref() && !lineup.stated.inputs_with_defaults.is_empty();
            if has_defaults && Settings::has(&choice.device, OVERRIDES_SETTING) {
                own.set(&choice.device, OVERRIDES_SETTING, "true")?;
            }
            for (name, (key, value)) in settings.of(&choice.device) {
                // What was meant for TensorRT's GPU must not stop the program where another engine stands in.
                if name.family != choice.device.name.family && !Settings::has(&choice.device, key) {
                    tracing::warn!("{name} means {} here, which has no setting {key:?}", choice.device.name);
                } else {
                    own.set(&choice.device, key, value)?;
                }
            }
            isolated.push(own.isolate || choice.device.must_be_isolated);
            let is_common = Some(path) == files.common.as_ref();
            let weight_files = if is_common { lineup.stated.weight_files.clone() } else { read(path).weight_files };
            lineup.members.push(member(choice, path, &weight_files, is_common, own, options)?);
        }
        lineup.group(&isolated)?;
        if lineup.members.is_empty() && lineup.absent.is_empty() {
            bail!(BadConfig, "{} leaves no device that can take the model", devices.trim());
        }
        for name in settings.values.iter().map(|(name, _)| name).chain(own_files.values.iter().map(|(name, _)| name)) {
            let is_used = lineup.members.iter().any(|member| registry.means(name, &member.device));
            if !is_used && !lineup.absent.iter().any(|(absent, _)| name.covers(absent) || absent.covers(name)) {
                tracing::warn!("{name} was given a setting or a file, but {} does not use it", devices.trim());
            }
        }
        Ok(lineup)
    }

    fn find(&mut self, registry: &Registry, item: &Item, is_list: bool) -> Vec<Choice> {
        let found = registry.resolve(&item.name).map_err(|why| self.absent.push((item.name.clone(), why)));
        let found = found.unwrap_or_default().into_iter().take(if is_list { usize::MAX } else { 1 });
        found.map(|device| Choice { device, named: true, workers: item.workers }).collect()
    }

    /// Works out who shares memory and faults. Isolating one device isolates its fault domain, in one child.
    fn group(&mut self, isolated: &[bool]) -> Result<()> {
        for index in 0..self.members.len() {
            let members = &self.members;
            let mates =
                || (0..members.len()).filter(|&other| members[other].device.shares_faults_with(&members[index].device));
            let first_mate = mates().next().unwrap_or(index);
            let isolator = match mates().any(|mate| isolated[mate]) {
                true if first_mate == index && members[index].device.must_be_isolated => {
                    Some(Arc::new(Isolator::new()?.quiet()))
                }
                true if first_mate == index => Some(Arc::new(Isolator::new()?)),
                _ => members[first_mate].isolator.clone(),
            };
            let domain =
                isolator.as_ref().map_or_else(|| members[index].device.domain.clone(), |isolator| isolator.domain());
            let memory_domain = members[..index].iter().position(|other| other.domain == domain).unwrap_or(index);
            let member = &mut self.members[index];
            member.watched |= isolator.is_some();
            if !member.watched {
                (member.config.hang_after, member.config.timeout) = (Some(NEVER), NEVER);
            }
            (member.config.memory_domain, member.config.fault_domain) = (memory_domain, first_mate);
            (member.domain, member.isolator) = (domain, isolator);
        }
        Ok(())
    }
}

/// What a bare `MULTI` means: accelerators first.
fn every_able_device<'a>(
    registry: &Registry,
    list: &DeviceList,
    options: &CompileOptions,
    file_of: &dyn Fn(&Device) -> Option<&'a PathBuf>,
) -> Vec<Choice> {
    let is_excluded =
        |family: &&str| list.items.iter().any(|item| item.name.family == *family && item.name.index.is_none());
    let families = || registry.families().filter(|family| !is_excluded(family));
    registry.list_at_once(families());
    let here = families().flat_map(|family| registry.devices(family).unwrap_or_default());
    let here: Vec<_> = here.filter(|device| options.timing_only || !device.timing_only).collect();
    let takes = |device: &Device, path: &Path| {
        device.formats.iter().any(|format| path.extension().is_some_and(|e| e.eq_ignore_ascii_case(format)))
    };
    // A file whose extension says nothing is offered to every device that takes files.
    let is_able = |device: &Device| {
        file_of(device).is_some_and(|path| {
            takes(device, path) || !device.formats.is_empty() && !here.iter().any(|other| takes(other, path))
        })
    };
    let mut able: Vec<_> = here.iter().filter(|device| is_able(device)).collect();
    able.sort_by_key(|device| !device.can_hang);
    able.into_iter().map(|&device| Choice { device: device.clone(), named: false, workers: None }).collect()
}

fn member(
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
    Ok(Member {
        label: device.name.to_string(),
        named: choice.named,
        has_common_file,
        args,
        layout: settings.layout,
        files,
        isolator: None,
        late_allocations: 0.into(),
        domain: device.domain.clone(),
        watched: device.can_hang || [settings.hang_after, settings.timeout].iter().flatten().any(|&time| time != NEVER),
        config: DeviceConfig { memory_domain: 0, fault_domain: 0, hang_after: settings.hang_after, timeout },
        device,
    })
}
