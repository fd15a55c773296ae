use crate::device::Device;
use crate::fork::{NoFork, was_forked_while_compiling};
use crate::on_demand::{Glance, OnDemand};
use crate::plugin::Plugin;
use crate::{lock, trial};
use infermux_types::{DeviceKind, DeviceName, Error, ErrorKind, Hardware, Result, bail, error, text};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

/// Names that mean every device of their kind, unless a plugin offers devices under them.
const KIND_NAMES: [&str; 3] = [DeviceName::PROCESSOR, "GPU", "NPU"];

/// Each family's name, how it is opened, and its plugin or the reason that it has none.
pub type Discovered = Vec<(String, Opening, Result<Arc<Plugin>>)>;

/// The families of devices that a program knows. A family is asked for its devices once, when they are first wanted.
#[derive(Default)]
pub struct Registry {
    families: Vec<Family>,
    reserved: Vec<String>,
    refused: Vec<Error>,
    trusted: Vec<String>,
    lone_engines: Vec<String>,
    discover: Option<Box<dyn Fn() -> Discovered + Send + Sync + UnwindSafe + RefUnwindSafe>>,
    discovered: OnceLock<Vec<Family>>,
}

/// In which process a family's engine is opened.
#[derive(Clone)]
pub enum Opening {
    /// The application's.
    Here,
    /// The application's, once a child has lived through it: the engine loads drivers, which may be broken.
    AfterTrial,
    /// Only ever a child.
    InChild,
    /// The same, and only once it is needed. `CPU`, `GPU` and `NPU` do not mean its devices.
    OnDemand(OnDemand),
}

struct Family {
    name: String,
    /// Or the reason that no plugin offers it.
    plugin: Result<Arc<Plugin>>,
    opening: Opening,
    devices: OnceLock<Vec<Arc<Device>>>,
    /// Why it has none. It is locked while they are listed.
    failure: Mutex<Option<Error>>,
}

impl Family {
    fn new(name: &str, plugin: Result<Arc<Plugin>>, opening: Opening) -> Self {
        Self { name: name.into(), plugin, opening, devices: OnceLock::new(), failure: Mutex::default() }
    }

    fn devices(&self) -> Result<&[Arc<Device>]> {
        let list = || {
            let plugin = self.plugin.as_ref().map_err(Error::clone)?;
            match self.opening {
                Opening::InChild | Opening::OnDemand(_) => return trial::list_in_child(plugin, &self.name),
                Opening::AfterTrial => trial::survive_listing(&plugin.origin, &self.name)?,
                Opening::Here if plugin.may_abort() => trial::try_listing(plugin, &self.name)?,
                Opening::Here => {}
            }
            Device::list(plugin, &self.name)
        };
        let mut failure = lock(&self.failure);
        if failure.is_none() && self.devices.get().is_none() {
            *failure = list().map(|devices| drop(self.devices.set(devices))).err();
        }
        match &*failure {
            Some(why) if why.kind() == ErrorKind::Forked => Err(why.clone()),
            Some(why) => Err(error!(Lost, "{why}")),
            None => Ok(self.devices.get().expect("they have been listed")),
        }
    }
}

impl Registry {
    /// Keeps a name from plugins.
    pub fn reserve(&mut self, name: &str) {
        self.reserved.push(name.into());
    }

    /// Names the families that come first among the engines on the processor, in their order.
    pub fn trust(&mut self, families: &[&str]) {
        self.trusted = families.iter().map(|&family| family.into()).collect();
    }

    /// Names the families that `CPU` may mean when it is not in a list. It means the first that is installed.
    pub fn set_lone_engines(&mut self, families: &[&str]) {
        self.lone_engines = families.iter().map(|&family| family.into()).collect();
    }

    /// A family's place in the order of trust. All others share the last.
    pub fn trust_in(&self, family: &str) -> usize {
        self.trusted.iter().position(|known| known == family).unwrap_or(self.trusted.len())
    }

    /// Whether a family is the last of several in that order, and so is there for what the others cannot run.
    pub fn is_last_resort(&self, family: &str) -> bool {
        self.trusted.len() > 1 && self.trust_in(family) + 1 == self.trusted.len()
    }

    /// Adds a plugin. One that did not load, or whose names are taken, costs only its own devices.
    pub fn add(&mut self, plugin: Result<Arc<Plugin>>) {
        let added = plugin.and_then(|plugin| {
            let refusal = |why: Error| why.about(format_args!("cannot load the plugin {}", plugin.origin));
            self.check_unclaimed(&plugin).and_then(|()| self.replace(&plugin)).map_err(refusal)
        });
        if let Err(error) = added {
            tracing::warn!("{error}");
            self.refused.push(error);
        }
    }

    fn check_unclaimed(&self, plugin: &Plugin) -> Result<()> {
        for name in &plugin.families {
            if name == DeviceName::PROCESSOR {
                bail!(BadConfig, "the name {name} is taken by infermux itself");
            }
            if let Some(Ok(owner)) = self.added(name).map(|family| &family.plugin) {
                bail!(BadConfig, "the name {name} is taken by {}", owner.origin);
            }
        }
        Ok(())
    }

    /// Adds a plugin whose families take the place of any with their names.
    pub fn replace(&mut self, plugin: &Arc<Plugin>) -> Result<()> {
        if let Some(name) = plugin.families.iter().find(|name| self.reserved.contains(name)) {
            bail!(BadConfig, "the name {name} is taken by infermux itself");
        }
        for name in &plugin.families {
            let family = Family::new(name, Ok(plugin.clone()), Opening::Here);
            match self.families.iter_mut().find(|known| known.name == *name) {
                Some(known) => *known = family,
                None => self.families.push(family),
            }
        }
        Ok(())
    }

    /// Adds a family unless a plugin has its name. With no plugin it is still known, and so not taken for a typo.
    pub fn offer(&mut self, name: &str, opening: Opening, plugin: Result<Arc<Plugin>>) {
        if self.added(name).is_none() {
            self.families.push(Family::new(name, plugin, opening));
        }
    }

    /// Adds families whose names only their engines know. `discover` waits until no other family will do.
    pub fn offer_later(
        &mut self,
        discover: impl Fn() -> Discovered + Send + Sync + UnwindSafe + RefUnwindSafe + 'static,
    ) {
        self.discover = Some(Box::new(discover));
    }

    /// Has each family that gave no devices asked again, when it is next wanted.
    pub fn forget_failures(&self) {
        let families = self.families.iter().chain(self.discovered.get().into_iter().flatten());
        // One that is being listed needs nothing.
        families.filter_map(|family| family.failure.try_lock().ok()).for_each(|mut failure| *failure = None);
    }

    /// The families that are known without discovering any.
    pub fn added_families(&self) -> impl Iterator<Item = &str> {
        self.families.iter().map(|family| family.name.as_str())
    }

    fn added(&self, name: &str) -> Option<&Family> {
        self.families.iter().find(|family| family.name == name)
    }

    fn all(&self) -> impl Iterator<Item = &Family> {
        let discover = || {
            let mut families = Vec::<Family>::new();
            let _no_fork = NoFork::begin();
            for (name, opening, plugin) in
                self.discover.iter().filter(|_| !was_forked_while_compiling()).flat_map(|discover| discover())
            {
                let is_taken = self.families.iter().chain(&families).any(|family| family.name == name);
                if is_taken || self.reserved.contains(&name) {
                    tracing::warn!("a second device family named {name} is ignored");
                } else {
                    families.push(Family::new(&name, plugin, opening));
                }
            }
            families
        };
        let discovered = std::iter::once_with(move || self.discovered.get_or_init(discover)).flatten();
        self.families.iter().chain(discovered)
    }

    fn family(&self, name: &str) -> Result<&Family> {
        if let Some(family) = self.all().find(|family| family.name == name) {
            return Ok(family);
        }
        let distance = |family: &&str| strsim::damerau_levenshtein(family, name);
        let nearest = self.families().min_by_key(distance).filter(|family| distance(family) <= 1 + name.len() / 5);
        let suggestion = nearest.map(|family| format!("; did you mean {family}?")).unwrap_or(".".into());
        let nameless = self.discovered.get().into_iter().flatten().filter_map(|family| family.plugin.as_ref().err());
        let refused: String = self.refused.iter().chain(nameless).map(|error| format!("; {error}")).collect();
        bail!(
            BadConfig,
            "there is no device {name}{suggestion} The known devices are {}{refused}",
            text::list(self.families())
        )
    }

    /// Every known family, in the order that they were added.
    pub fn families(&self) -> impl Iterator<Item = &str> {
        self.all().map(|family| family.name.as_str())
    }

    /// Why each refused plugin was refused.
    pub fn refused(&self) -> &[Error] {
        &self.refused
    }

    /// Fails, with a suggestion, for a family that nobody has heard of.
    pub fn check_known(&self, name: &str) -> Result<()> {
        self.family(name).map(drop)
    }

    /// The plugin that offers a family, or the reason that none does.
    pub fn plugin(&self, name: &str) -> Result<Arc<Plugin>> {
        self.family(name)?.plugin.clone()
    }

    /// At least one of a family's own devices, or the reason that it has none.
    pub fn devices(&self, name: &str) -> Result<&[Arc<Device>]> {
        self.family(name)?.devices()
    }

    /// Whether a family is worth opening for a model with these files, though nobody has named it.
    pub fn may_take<'a>(&self, name: &str, mut files: impl Iterator<Item = &'a Path>) -> bool {
        match self.family(name).map(|family| &family.opening) {
            Ok(Opening::OnDemand(family)) => files.any(|file| family.takes(file)),
            _ => true,
        }
    }

    /// What to say of a family in a list of them all. It opens none.
    pub fn glance(&self, name: &str) -> Glance {
        match self.family(name) {
            Ok(Family { opening: Opening::OnDemand(family), plugin: Ok(_), devices, failure, .. })
                if devices.get().is_none() && lock(failure).is_none() =>
            {
                family.glance()
            }
            _ => Glance::Quick,
        }
    }

    /// Lists these families ahead of need: each vendor's library takes tens of milliseconds to open.
    pub fn list_at_once<'a>(&self, families: impl Iterator<Item = &'a str>) {
        let is_due = |family: &&Family| family.plugin.is_ok() && family.devices.get().is_none();
        std::thread::scope(|scope| {
            for family in families.flat_map(|name| self.family(name)).filter(is_due) {
                // One that gets no thread is listed when it is needed.
                let _ = std::thread::Builder::new().spawn_scoped(scope, || drop(family.devices()));
            }
        });
    }

    /// At least one device that a name means, or the reason that it means none.
    pub fn resolve(&self, name: &DeviceName) -> Result<Vec<Arc<Device>>> {
        let own = self.devices(&name.family);
        let (all, meant): (_, Vec<_>) = match own {
            Ok(own) => (own.to_vec(), own.iter().filter(|device| name.covers(&device.name)).cloned().collect()),
            Err(why) => {
                let groups = self.stand_ins(&name.family);
                if groups.is_empty() {
                    return Err(why);
                }
                let is_meant = |(number, _): &(u32, _)| name.index.is_none_or(|index| index == *number);
                (groups.concat(), (0..).zip(groups).filter(is_meant).flat_map(|(_, group)| group).collect())
            }
        };
        if meant.is_empty() {
            bail!(Lost, "this machine has only {}", text::list(all.iter().map(|device| &device.name)));
        }
        Ok(meant)
    }

    /// The device that a name means when it is not in a list. For `CPU` it opens no other engine.
    pub fn resolve_alone(&self, name: &DeviceName) -> Result<Arc<Device>> {
        let mut engines = self.lone_engines.iter().filter(|_| self.names_processor(name));
        match engines.find_map(|family| self.devices(family).ok()) {
            Some(devices) => Ok(devices[0].clone()),
            None => self.resolve(name).map(|mut meant| meant.swap_remove(0)),
        }
    }

    /// Whether a name stands for the processor's engines. A profile may have a simulated `CPU` instead.
    pub fn names_processor(&self, name: &DeviceName) -> bool {
        name.is_processor() && self.plugin(&name.family).is_err()
    }

    /// Whether a name means this device. It opens no engine for `CPU`, or for a device of another kind.
    pub fn means(&self, name: &DeviceName, device: &Device) -> bool {
        if self.names_processor(name) {
            return device.is_processor();
        }
        let may_stand_in = kind_named(&name.family).is_some_and(|kind| device.hardware.kind == Some(kind));
        name.covers(&device.name)
            || may_stand_in && self.resolve(name).is_ok_and(|meant| meant.iter().any(|it| it.name == device.name))
    }

    /// Whether `-name` leaves this device out. `-GPU` frees the GPUs, through whichever engine they would be used.
    pub fn excludes(&self, name: &DeviceName, device: &Device) -> bool {
        let is_of_kind = kind_named(&name.family).is_some_and(|kind| device.hardware.kind == Some(kind));
        let address = device.hardware.address.as_ref().filter(|address| *address != Hardware::PROCESSOR);
        let shares = |other: &Arc<Device>| address.is_some() && other.hardware.address.as_ref() == address;
        self.means(name, device)
            || is_of_kind && (name.index.is_none() || self.resolve(name).is_ok_and(|meant| meant.iter().any(shares)))
    }

    /// For `CPU`, `GPU` and `NPU`, the other families' devices of that kind, in a group for each piece of hardware.
    fn stand_ins(&self, name: &str) -> Vec<Vec<Arc<Device>>> {
        let Some(kind) = kind_named(name) else { return Vec::new() };
        let may_have_one = |family: &&Family| {
            DeviceKind::of_family(&family.name).is_none_or(|known| known == kind)
                && !matches!(family.opening, Opening::OnDemand(_))
                && family.plugin.as_ref().is_ok_and(|plugin| plugin.hardware.is_some())
        };
        let devices = self.all().filter(may_have_one).flat_map(|family| family.devices().unwrap_or_default());
        let mut devices = Vec::from_iter(devices.filter(|device| device.hardware.kind == Some(kind)).cloned());
        if kind == DeviceKind::Cpu && !devices.is_empty() {
            devices.sort_by_key(|device| self.trust_in(&device.name.family));
            return vec![devices];
        }
        let mut groups = Vec::<Vec<Arc<Device>>>::new();
        for device in &devices {
            // GPUs made of software all have the processor's address.
            let address = device.hardware.address.as_ref().filter(|address| *address != Hardware::PROCESSOR);
            match groups.iter_mut().find(|group| address.is_some() && group[0].hardware.address.as_ref() == address) {
                Some(group) => group.push(device.clone()),
                None => groups.push(vec![device.clone()]),
            }
        }
        groups
    }
}

fn kind_named(name: &str) -> Option<DeviceKind> {
    DeviceKind::of_family(name).filter(|_| KIND_NAMES.contains(&name))
}
