//! A model that is ready to be measured.

use super::args::{Api, Args, Memory};
use super::drive::{Load, Source, Tally};
use super::figures::Figures;
use super::inputs::{self, MAX_FILES};
use super::{batching, benchmark_app, race, warm_up};
use crate::{Stop, flags};
use infermux::{CompileOptions, Core, Hint, Model};
use std::collections::HashMap;
use std::time::Duration;

const DEFAULT_TIME: Duration = Duration::from_secs(10);

pub struct Subject<'a> {
    args: &'a Args,
    pub model: Model,
    pub source: Source,
    files: usize,
    rows: f64,
    pub single_times: HashMap<String, Duration>,
}

fn hint(args: &Args) -> Hint {
    args.model.options.get("hint").unwrap_or(if args.api == Api::Sync { Hint::Latency } else { Hint::Throughput })
}

/// What the flags ask of a model.
pub fn load(args: &Args, model: &Model) -> Load {
    let one_at_a_time = args.api == Api::Sync || hint(args) == Hint::Latency;
    let time = args.time.map(Duration::from_secs_f64).or(args.niter.is_none().then_some(DEFAULT_TIME));
    Load {
        blocking: args.api == Api::Sync,
        ordered: args.ordered,
        depth: args.nireq.map_or_else(|| if one_at_a_time { 1 } else { model.depth() }, |count| count as usize),
        time: time.unwrap_or_default(),
        count: args.niter.unwrap_or(0),
        interval: args.max_irate.map(|rate| Duration::from_secs_f64(1.0 / rate)),
        keep_runs: args.trace.is_some() || args.report.is_some(),
    }
}

impl<'a> Subject<'a> {
    /// Compiles it, and warms up each device.
    pub fn prepare(core: &Core, args: &'a Args) -> Result<Self, Stop> {
        let mut flags = args.model.clone();
        benchmark_app::give_ir_to_openvino(&mut flags);
        flags.options.remove("shape");
        let mut options = flags.options(CompileOptions::new().dequantize(args.input.makes_floats()).hint(hint(args)));
        options = inputs::shapes_for_batch(args).iter().fold(options, |it, (input, shape)| it.shape(input, shape));
        options = args.nireq.into_iter().fold(options, |it, count| it.max_requests((count as usize).max(1024)));
        let model =
            core.compile_with(flags.files()?, flags.devices(), options.timing_only(true).explore_at_once(true))?;
        model.wait_for_devices()?;

        let inputs = inputs::make(args, &model)?;
        let (files, rows) = (inputs.files, inputs.rows);
        let mut source = Source::new(&model, inputs.sets, args.memory == Memory::Own || inputs.take_turns);
        let single_times = warm_up::each_device(&model, &mut source)?;
        if args.model.options.is_on("batching") {
            batching::warm_up(&model, &mut source)?;
        }
        race::settle(&model, &mut source, &|| load(args, &model))?;
        Ok(Self { args, model, source, files, rows, single_times })
    }

    /// Closes the model, and says what went wrong.
    pub fn conclude(&self, load: &Load, tally: &Tally, solo: &HashMap<String, f64>) -> Figures {
        flags::close(&self.model);
        if self.source.used() < self.files {
            let why =
                format!("each lent buffer is filled once, and --memory own cycles through at most {MAX_FILES} files");
            tracing::warn!("only the first {} of the {} files were used: {why}", self.source.used(), self.files);
        }
        race::warn_if_unsettled(tally);
        let figures = Figures::new(self.args, load, tally, self.rows, solo, &self.single_times);
        if let Some(error) = &tally.first_error {
            tracing::error!("{} requests failed; the first: {error}", figures.failed);
        }
        figures
    }
}
