//! The runs of a check: the reference's answer to a specimen is kept, and the others' are compared with it.

use super::worker::{Station, Worker};
use crate::buffers::Outputs;
use crate::difference;
use infermux_runtime::{Domain, Output, Tensor, lock};
use infermux_sched::Comparison;
use infermux_types::{DType, Result, bail};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// A shorter input of one value is more likely a parameter, such as a scale, than a stand-in for data.
const SHORTEST_BLANK: usize = 8;

#[derive(Default)]
pub(crate) struct Specimens {
    latest: Mutex<Option<Arc<Specimen>>>,
    /// The reference has failed on noise, which may be at fault.
    keeps_blanks: AtomicBool,
}

struct Specimen {
    inputs: Arc<[Tensor]>,
    outputs: Vec<Tensor>,
    is_low_precision: bool,
}

impl Specimens {
    pub(crate) fn drop_latest(&self) {
        let _freed_outside_the_lock = lock(&self.latest).take();
    }
}

/// A warm-up on zeroes is common, and engines that differ on real data can agree on those.
fn with_noise_if_blank(input: &Tensor) -> Result<Tensor> {
    let mut copy = Tensor::default();
    Domain::HOST.copy(input, &mut copy)?;
    let (dtype, bytes) = (copy.dtype(), copy.bytes_mut());
    let size = dtype.size();
    let is_long = bytes.len() >= SHORTEST_BLANK * size;
    if is_long && difference::between(dtype, &bytes[size..], &bytes[..bytes.len() - size]) == 0.0 {
        let mut random = fastrand::Rng::with_seed(0);
        match dtype {
            DType::F16 => bytes.as_chunks_mut().0.fill_with(|| half::f16::from_f32(random.f32()).to_ne_bytes()),
            DType::F32 => bytes.as_chunks_mut().0.fill_with(|| random.f32().to_ne_bytes()),
            DType::F64 => bytes.as_chunks_mut().0.fill_with(|| random.f64().to_ne_bytes()),
            DType::U8 | DType::I8 => random.fill(bytes),
            // Other integers are indices, which noise would put out of range.
            _ => {}
        }
    }
    Ok(copy)
}

impl Worker {
    #[cold]
    pub(super) fn take_specimen(&self, station: &mut Station, outputs: &mut Outputs) -> Result<()> {
        let crew = &*self.crew;
        let interface = crew.lender.model.interface();
        let real = crew.sample.inputs(interface)?;
        crew.sample.renew();
        let inputs: Arc<[Tensor]> = match crew.specimens.keeps_blanks.load(Relaxed) {
            true => real.clone(),
            false => real.iter().map(with_noise_if_blank).collect::<Result<_>>()?,
        };
        self.run_scratch(station, &inputs, outputs).inspect_err(|_| {
            let has_noise = inputs.iter().zip(&*real).any(|(input, real)| input.bytes() != real.bytes());
            crew.specimens.keeps_blanks.fetch_or(has_noise, Relaxed);
        })?;
        let keep = |output: &Output| {
            let mut copy = Tensor::default();
            Domain::HOST.copy(output.tensor(), &mut copy).map(|()| copy)
        };
        let outputs = outputs.each.iter().map(keep).collect::<Result<_>>()?;
        let specimen = Arc::new(Specimen { inputs, outputs, is_low_precision: self.is_low_precision() });
        let _freed_outside_the_lock = lock(&crew.specimens.latest).replace(specimen);
        Ok(())
    }

    #[cold]
    pub(super) fn compare_with_specimen(&self, station: &mut Station, outputs: &mut Outputs) -> Result<()> {
        let Some(specimen) = lock(&self.crew.specimens.latest).clone() else {
            bail!(Unsupported, "there is nothing to compare with");
        };
        self.run_scratch(station, &specimen.inputs, outputs)?;
        let is_low_precision = specimen.is_low_precision || self.is_low_precision();
        let tolerance = self.crew.lender.model.options.tolerance;
        let mut all = Comparison { difference: 0.0, is_same: true };
        for (ours, reference) in outputs.each.iter().map(Output::tensor).zip(&specimen.outputs) {
            let share = match ours.shape() == reference.shape() && ours.dtype() == reference.dtype() {
                true => difference::between(ours.dtype(), ours.bytes(), reference.bytes()),
                false => f64::INFINITY,
            };
            all.difference = all.difference.max(share);
            all.is_same &= share <= tolerance.unwrap_or(difference::from_rounding(ours.dtype(), is_low_precision));
        }
        outputs.comparison = Some(all);
        Ok(())
    }
}
