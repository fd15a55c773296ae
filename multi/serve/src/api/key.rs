use crate::setup::Interface;
use infermux_types::{Result, TensorSpec, error, text};

/// Names an input or an output: by its name, or by its index.
pub trait TensorKey: Copy + std::fmt::Debug + sealed::Find {}

mod sealed {
    pub trait Find {
        fn find(&self, specs: &[super::TensorSpec]) -> Option<usize>;
    }
}

impl TensorKey for usize {}
impl sealed::Find for usize {
    #[inline]
    fn find(&self, specs: &[TensorSpec]) -> Option<usize> {
        (*self < specs.len()).then_some(*self)
    }
}

impl<S: AsRef<str> + std::fmt::Debug + ?Sized> TensorKey for &S {}
impl<S: AsRef<str> + ?Sized> sealed::Find for &S {
    #[inline]
    fn find(&self, specs: &[TensorSpec]) -> Option<usize> {
        specs.iter().position(|spec| spec.name() == self.as_ref())
    }
}

impl Interface {
    #[inline]
    pub(crate) fn input(&self, key: impl TensorKey) -> Result<(usize, &TensorSpec)> {
        self.find("input", &self.signature.inputs, key)
    }

    #[inline]
    pub(crate) fn output(&self, key: impl TensorKey) -> Result<(usize, &TensorSpec)> {
        self.find("output", &self.signature.outputs, key)
    }

    #[inline]
    fn find<'a>(&self, kind: &str, specs: &'a [TensorSpec], key: impl TensorKey) -> Result<(usize, &'a TensorSpec)> {
        let names = || text::list(specs.iter().map(|spec| format!("{:?}", spec.name())));
        let index = key
            .find(specs)
            .ok_or_else(|| error!(BadRequest, "{} has no {kind} {key:?}; it has {}", self.name, names()))?;
        Ok((index, &specs[index]))
    }
}
