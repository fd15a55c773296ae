//! Resolves a device string against the devices that are here.

use super::approximations::Approximations;
use super::candidate::{Candidate, Choice, Naming, PROCESSOR, candidate};
use super::files::check_file;
use super::formats::Formats;
use super::list::{DeviceList, Item};
use super::options::{CompileOptions, ModelFiles};
use super::remembered::{Recalled, Records};
use super::settings::Settings;
use super::stated::Stated;
use infermux_runtime::{Device, Registry};
use infermux_sched::MAX_CANDIDATES;
use infermux_types::{DeviceKind, DeviceName, Error, Result, bail, error};
use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

/// For an engine that is built for a range of batches. Beyond this, a row seldom gets cheaper, and memory grows.
const MAX_BATCH: &str = "64";

pub(crate) struct Lineup {
    /// Those of the list, and then the extras.
    pub(crate) candidates: Vec<Candidate>,
    /// Devices that were named but are not here, and why.
    pub(crate) absent: Vec<(DeviceName, Error)>,
    pub(crate) stated: Stated,
    pub(crate) recalled: Vec<Recalled>,
    pub(crate) records: Vec<Records>,
    pub(crate) formats: Formats,
}

/// Gives a device's model file.
type FileOf<'a> = &'a dyn Fn(&Device) -> Option<&'a PathBuf>;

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
        formats: Formats,
    ) -> Result<Self> {
        let read = formats.read;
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
        if options.tolerance.is_some_and(|tolerance| !(0.0..=f64::INFINITY).contains(&tolerance)) {
            bail!(BadConfig, "tolerance must be 0 or more, such as 0.01 for 1% of an output's size");
        }
        let file_of = |device: &Device| own_files.of(device).last().map(|(_, path)| *path).or(files.common.as_ref());

        let stated = files.common.as_deref().map(|path| read(path, options.batching)).unwrap_or_default();
        let (candidates, absent, recalled, records) = Default::default();
        let mut lineup = Self { candidates, absent, stated, recalled, records, formats };
        let is_plain = list.items.iter().all(|item| item.excluded);
        let mut chosen = match is_plain {
            true => every_able_device(registry, &list, options, files, &file_of),
            false => list
                .items
                .iter()
                .filter(|item| !item.excluded)
                .flat_map(|item| lineup.find(registry, item, list.is_list, &file_of))
                .collect(),
        };
        chosen.retain(|choice| {
            !list.items.iter().any(|item| item.excluded && registry.excludes(&item.name, &choice.device))
        });
        merge_repeats(&mut chosen, &list);
        if options.is_list_tentative && !chosen.is_empty() {
            chosen.iter_mut().for_each(|choice| choice.naming = Naming::Unnamed);
            lineup.absent.clear();
        }
        if chosen.len() > MAX_CANDIDATES {
            bail!(BadConfig, "{devices} has {} devices, and the limit is {MAX_CANDIDATES}", chosen.len());
        }
        let engines = Vec::from_iter(chosen.iter().map(|it| it.device.clone()).filter(|it| it.is_processor()));
        let (mut isolated, mut processor_keys) = (Vec::new(), HashSet::new());
        for choice in chosen {
            let Some(path) = file_of(&choice.device) else {
                lineup.absent.push((choice.device.name.clone(), error!(BadModel, "no model file was given for it")));
                continue;
            };
            let mut own = Settings { workers: choice.workers, ..Settings::default() };
            let has_defaults = Some(path) == files.common.as_ref() && !lineup.stated.inputs_with_defaults.is_empty();
            if has_defaults && let Some(key) = &choice.device.stated.overridable_inputs_setting {
                own.set(&choice.device, key, "true")?;
            }
            if options.batching
                && let Some(key) = &choice.device.stated.max_batch_setting
            {
                own.set(&choice.device, key, MAX_BATCH)?;
            }
            for (family, key, value) in &options.suggestions {
                if *family == choice.device.name.family {
                    own.suggest(&choice.device, key, value)?;
                }
            }
            let mut has_own_settings = false;
            for (name, (key, value)) in settings.of(&choice.device) {
                let has_key = |device: &Arc<Device>| Settings::has(device, key);
                if registry.names_processor(name) {
                    // A key that no engine has is a mistake, which setting it reports.
                    if has_key(&choice.device) || !engines.iter().any(has_key) {
                        own.set(&choice.device, key, value)?;
                        // One engine is enough to refuse a bad value at once, so the others may compile later.
                        has_own_settings |= processor_keys.insert(*key);
                    }
                } else if name.family != choice.device.name.family && !has_key(&choice.device) {
                    // What was meant for TensorRT's GPU must not stop the program where another engine stands in.
                    tracing::warn!(
                        "{name} means {} here, which has no setting {key:?}, so the setting is ignored",
                        choice.device.name
                    );
                } else {
                    own.set(&choice.device, key, value)?;
                    has_own_settings = true;
                }
            }
            let is_isolated = own.isolate.unwrap_or(choice.device.isolated_by_default);
            isolated.extend((is_isolated || choice.device.must_be_isolated).then(|| choice.device.clone()));
            let is_common = Some(path) == files.common.as_ref();
            let own_file = (!is_common).then(|| read(path, options.batching));
            let mixes_rows = own_file.as_ref().and_then(|stated| stated.mixes_rows.clone());
            lineup.stated.mixes_rows = lineup.stated.mixes_rows.take().or(mixes_rows);
            let graph = own_file.as_ref().unwrap_or(&lineup.stated).graph;
            let weight_files =
                own_file.map_or_else(|| lineup.stated.weight_files.clone(), |stated| stated.weight_files);
            let mut candidate = candidate(choice, path, &weight_files, is_common, own, options)?;
            candidate.has_own_settings = has_own_settings;
            candidate.graph = graph;
            candidate.config.only_stands_by |=
                !candidate.named && registry.is_last_resort(&candidate.device.name.family);
            if let Some(mate) = lineup.candidates.iter().find(|mate| mate.args.path == candidate.args.path) {
                candidate.files = mate.files.clone();
            }
            if options.holds_files {
                candidate.files.hold();
            }
            lineup.candidates.push(candidate);
        }
        lineup.isolate(&isolated);
        if lineup.candidates.is_empty() && lineup.absent.is_empty() {
            bail!(BadConfig, "the device string {} selects no device that can run the model", devices.trim());
        }
        for name in settings.values.iter().map(|(name, _)| name).chain(own_files.values.iter().map(|(name, _)| name)) {
            let is_used = lineup.candidates.iter().any(|candidate| registry.means(name, &candidate.device));
            if !is_used && !lineup.absent.iter().any(|(absent, _)| name.covers(absent) || absent.covers(name)) {
                tracing::warn!(
                    "{name} was given a setting or a file, but the device string {} does not use that device",
                    devices.trim()
                );
            }
        }
        lineup.arrange_races(options, is_plain, Approximations::new(options, formats)?);
        Ok(lineup)
    }

    fn find(&mut self, registry: &Registry, item: &Item, is_list: bool, file_of: FileOf) -> Vec<Choice> {
        let found =
            if is_list { registry.resolve(&item.name) } else { registry.resolve_alone(&item.name).map(|it| vec![it]) };
        let mut found = found.map_err(|why| self.absent.push((item.name.clone(), why))).unwrap_or_default();
        let mut naming = Naming::Named;
        if is_list && registry.names_processor(&item.name) {
            (found, naming) = (able_to_read(&found, file_of), Naming::AsProcessor);
            if found.is_empty() {
                self.absent.push((item.name.clone(), error!(BadModel, "no model file was given for it")));
            }
        }
        found.into_iter().map(|device| Choice { device, naming, workers: item.workers }).collect()
    }

    /// Isolating one device isolates its fault domain, in one child.
    fn isolate(&mut self, asked_for: &[Arc<Device>]) {
        let candidates = self.candidates.iter_mut();
        candidates
            .filter(|it| asked_for.iter().any(|mate| mate.shares_faults_with(&it.device)))
            .for_each(Candidate::isolate);
    }
}

/// What a bare `MULTI` means: accelerators first.
fn every_able_device(
    registry: &Registry,
    list: &DeviceList,
    options: &CompileOptions,
    files: &ModelFiles,
    file_of: FileOf,
) -> Vec<Choice> {
    let is_excluded = |family: &&str| {
        let is_of_processor = DeviceKind::of_family(family) == Some(DeviceKind::Cpu);
        let names_it = |name: &DeviceName| name.family == *family || is_of_processor && name.is_processor();
        list.items.iter().any(|item| names_it(&item.name) && item.name.index.is_none())
    };
    let paths = || files.common.iter().chain(files.by_device.iter().map(|(_, path)| path)).map(PathBuf::as_path);
    let families = || registry.families().filter(|family| !is_excluded(family) && registry.may_take(family, paths()));
    registry.list_at_once(families());
    let here = families().flat_map(|family| registry.devices(family).unwrap_or_default());
    let here = here.filter(|device| options.timing_only || !device.timing_only);
    let mut able = able_to_read(&Vec::from_iter(here.cloned()), file_of);
    able.sort_by_key(|device| match device.hardware_name() == PROCESSOR {
        true => 2 + registry.trust_in(&device.name.family),
        false => usize::from(!device.can_hang),
    });
    able.into_iter().map(|device| Choice { device, naming: Naming::Unnamed, workers: None }).collect()
}

/// Those that take their file's format. A file whose extension says nothing is offered to every device that takes files.
fn able_to_read(devices: &[Arc<Device>], file_of: FileOf) -> Vec<Arc<Device>> {
    let is_able = |device: &&Arc<Device>| {
        file_of(device).is_some_and(|path| {
            device.takes(path) || !device.formats.is_empty() && !devices.iter().any(|other| other.takes(path))
        })
    };
    devices.iter().filter(is_able).cloned().collect()
}

/// `CPU` and `GPU` may mean a device that the list also names. It keeps its first place, and what its own item says.
fn merge_repeats(chosen: &mut Vec<Choice>, list: &DeviceList) {
    let mut seen = HashSet::new();
    chosen.retain(|choice| seen.insert(choice.device.name.clone()));
    for choice in chosen {
        if let Some(own) = list.items.iter().find(|item| !item.excluded && item.name.covers(&choice.device.name)) {
            (choice.naming, choice.workers) = (Naming::Named, own.workers.or(choice.workers));
        }
    }
}
