use super::arena::Arena;
use crate::plugin::{Plugin, required};
use infermux_abi as abi;
use std::ffi::CString;
use std::sync::Arc;

/// Memory that a group of devices can all use.
#[derive(Clone)]
pub struct Domain(pub(crate) Kind);

#[derive(Clone)]
pub(crate) enum Kind {
    Host,
    Plugin(Arc<PluginDomain>),
    Shared(Arc<Arena>),
}

pub(crate) struct PluginDomain {
    pub(super) plugin: Arc<Plugin>,
    pub(super) name: CString,
}

impl PartialEq for Domain {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Kind::Host, Kind::Host) => true,
            (Kind::Plugin(a), Kind::Plugin(b)) => Arc::ptr_eq(&a.plugin, &b.plugin) && a.name == b.name,
            (Kind::Shared(a), Kind::Shared(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }
}

impl Domain {
    /// Ordinary memory.
    pub const HOST: Self = Self(Kind::Host);

    pub(crate) fn of(plugin: &Arc<Plugin>, name: &str) -> Self {
        let name = CString::new(name).expect("it came from a C string");
        Self(Kind::Plugin(Arc::new(PluginDomain { plugin: plugin.clone(), name })))
    }
}

impl PluginDomain {
    pub(super) fn memory(&self) -> abi::Memory {
        required(self.plugin.memory)
    }
}
