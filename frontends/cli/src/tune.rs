use crate::files::{self, InputFlags};
use crate::flags::{self, ModelFlags};
use crate::{Global, Outcome, console, interrupt, numbers};
use infermux::{CompileOptions, Trial};
use serde_json::{Value, json};

#[derive(clap::Args)]
#[command(mut_arg("inputs", |arg| arg.required(true)))]
pub struct Args {
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    input: InputFlags,
}

fn trial_json(trial: &Trial) -> Value {
    json!({
        "device": trial.device,
        "simulated": trial.simulated,
        "source": trial.source,
        "precision": trial.precision.map(|precision| precision.to_string()),
        "rate": trial.rate.map(numbers::rounded),
        "difference": trial.difference,
        "chosen": trial.chosen,
        "outcome": trial.outcome,
    })
}

pub fn main(global: &Global, args: &Args) -> Outcome {
    let paths = args.input.list()?;
    let options = args.model.options(CompileOptions::new().dequantize(args.input.makes_floats()));
    let model = args.model.compile(global, args.model.devices(), options)?;
    args.input.check_usable(&paths, &model)?;
    interrupt::wind_down([&model]);
    let mut tuner = model.tuner();
    // A large folder is often sorted by class or by time, so its first files would all be alike.
    for path in paths.iter().step_by(paths.len().div_ceil(infermux::Tuner::MOST_SAMPLES)) {
        let mut request = model.request()?;
        let filled = args
            .input
            .read(path, &model)
            .and_then(|tensors| files::lend(&tensors, &mut request).map_err(|why| why.to_string()));
        filled.map_err(|why| format!("{}: {why}", path.display()))?;
        tuner.add_sample(request)?;
    }
    let bar = console::progress_bar(1, "{pos}/{len} {elapsed}");
    let tuning = tuner.run(|progress| {
        bar.set_length(progress.total as u64);
        bar.set_position(progress.done as u64);
        bar.set_message(console::plain(&progress.step));
        !interrupt::happened()
    });
    drop(bar);
    flags::close(&model);
    match tuning {
        Err(_) if interrupt::happened() => {
            console::remark("interrupted: no engine was chosen");
            Ok(false)
        }
        Err(why) => Err(why.into()),
        Ok(tuning) if global.json => {
            let trials = Vec::from_iter(tuning.trials.iter().map(trial_json));
            console::print(json!({"model": model.name(), "trials": trials})).map(|()| true)
        }
        Ok(tuning) => console::print(tuning).map(|()| true),
    }
}
