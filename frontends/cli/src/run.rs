use crate::files::{self, Contents, InputFlags};
use crate::flags::{self, ModelFlags};
use crate::top::{Class, Labels, Scores};
use crate::{Global, Outcome, Stop, console, interrupt, numbers};
use infermux::{CompileOptions, Completed, Error, ErrorKind, Model, Precision, Tensor};
use serde_json::{Map, Value, json};
use std::path::{Path, PathBuf};

/// Of a sequence, no more tensors are printed.
const MAX_PARTS: usize = 6;

#[derive(clap::Args)]
#[command(mut_arg("inputs", |arg| arg.required(true)))]
pub struct Args {
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    input: InputFlags,
    /// Write each result to DIR/<stem>.npz
    #[arg(short, long = "output", value_name = "DIR")]
    output: Option<PathBuf>,
    /// Print the top five classes, from a file with one label on each line
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// What the model's scores are, for --labels [default: told from their values]
    #[arg(long, value_name = "KIND", requires = "labels")]
    scores: Option<Scores>,
}

struct Answer<'a> {
    done: Completed,
    top: Option<Vec<Class<'a>>>,
    saved: Option<PathBuf>,
}

pub fn main(global: &Global, args: &Args) -> Outcome {
    let paths = args.input.list()?;
    if let Some(folder) = &args.output {
        files::check_outputs(folder, &paths, args.model.paths().chain(args.labels.as_deref()))?;
    }
    let defaults = CompileOptions::new().dequantize(args.input.makes_floats() || args.labels.is_some());
    let model = args.model.compile(global, args.model.devices(), args.model.options(defaults))?;
    args.input.check_usable(&paths, &model)?;
    let labels = args
        .labels
        .as_deref()
        .map(|path| Labels::load(path, &model, args.model.common_path(), args.scores))
        .transpose()?;
    if let Some(folder) = &args.output {
        files::create_output_folder(folder)?;
    }
    interrupt::wind_down([&model]);

    let read = |path: &PathBuf| args.input.open(path, &model);
    let (answered, failed) = std::thread::scope(|scope| {
        let inputs = files::read_ahead(scope, &paths, &read);
        answer_each(global, args, &model, labels.as_ref(), &paths, inputs)
    })?;
    flags::close(&model);
    if interrupt::happened() {
        console::remark(format!("interrupted: {answered} of {} inputs are done, and {failed} failed", paths.len()));
    } else if failed > 0 && (paths.len() > 1 || global.json) {
        console::remark(format!("{failed} of {} inputs failed", paths.len()));
    }
    Ok(answered == paths.len())
}

/// Returns how many were answered, and how many failed.
fn answer_each(
    global: &Global,
    args: &Args,
    model: &Model,
    labels: Option<&Labels>,
    paths: &[PathBuf],
    inputs: impl Iterator<Item = Result<Contents, String>>,
) -> Result<(usize, usize), Stop> {
    let bar = console::progress_bar(paths.len() as u64, "{pos}/{len} {eta}");
    let fill = |contents: Result<Contents, _>, request: &mut _| {
        contents.map_err(|why| Error::new(ErrorKind::BadRequest, why))?.lend(request)
    };
    let (mut answered, mut failed) = (0, 0);
    for (result, path) in model.map_with(inputs.take_while(|_| !interrupt::happened()), fill).zip(paths) {
        if result.as_ref().is_err_and(|failed| failed.kind() == ErrorKind::Cancelled) {
            continue;
        }
        let answer = result.map_err(|failed| failed.to_string()).and_then(|done| {
            let saved = args.output.as_ref().map(|folder| files::save(folder, path, model, &done)).transpose()?;
            Ok(Answer { top: labels.map(|labels| labels.top(&done)).transpose()?, done, saved })
        });
        *if answer.is_ok() { &mut answered } else { &mut failed } += 1;
        match answer {
            Ok(answer) if global.json => console::print(answer.json(path, model))?,
            Ok(answer) => console::print(console::plain(&answer.text(path, model)))?,
            Err(why) if global.json => console::print(json!({"input": path.to_string_lossy(), "error": why}))?,
            Err(why) => tracing::error!("{}: {why}", path.display()),
        }
        bar.inc(1);
    }
    Ok((answered, failed))
}

fn first_values(tensor: &Tensor) -> String {
    const SHOWN: usize = 6;
    let values: Vec<_> = match tensor.strings() {
        Ok(strings) => strings.iter().take(SHOWN + 1).map(|string| format!("{string:?}")).collect(),
        Err(_) if tensor.dtype().is_float() => {
            numbers::floats(tensor).take(SHOWN + 1).map(|x| numbers::rounded(x).to_string()).collect()
        }
        Err(_) => numbers::integers(tensor).take(SHOWN + 1).map(|x| x.to_string()).collect(),
    };
    if values.len() > SHOWN { format!("{} …", values[..SHOWN].join(" ")) } else { values.join(" ") }
}

impl Answer<'_> {
    fn json(&self, path: &Path, model: &Model) -> Value {
        let done = &self.done;
        let mut line = json!({
            "input": path.to_string_lossy(),
            "device": done.device(),
            "simulated": done.is_simulated(),
            "precision": done.precision().map(|precision| precision.to_string()),
            "attempts": done.attempts(),
            "batch_size": done.batch_size(),
            "devices": Vec::from_iter(done.devices()),
            "latency_ms": numbers::rounded(done.latency().as_secs_f64() * 1e3),
            "copied_bytes": done.copied_bytes(),
        });
        if let Some(top) = &self.top {
            line["top"] = json!(top);
        }
        if let Some(saved) = &self.saved {
            line["output"] = json!(saved.to_string_lossy());
        }
        let describe = |(name, tensor): (&str, &Tensor)| {
            (name.to_owned(), json!({"dtype": tensor.dtype().to_string(), "shape": tensor.shape()}))
        };
        line["outputs"] = files::outputs(model, done).map(describe).collect::<Map<_, _>>().into();
        line
    }

    fn text(&self, path: &Path, model: &Model) -> String {
        let (done, latency) = (&self.done, numbers::short(self.done.latency().as_secs_f64() * 1e3));
        let mut text =
            format!("{}: {}, {latency} ms", path.display(), console::device_label(done.device(), done.is_simulated()));
        text.extend(done.precision().filter(|&it| it != Precision::Fp32).map(|precision| format!(", {precision}")));
        if done.attempts() > 1 {
            text += &format!(", {} attempts", done.attempts());
        }
        if done.copied_bytes() > 0 {
            text += &format!(", {} copied", numbers::bytes(done.copied_bytes() as f64));
        }
        if let Some(saved) = &self.saved {
            text += &format!(" -> {}", saved.display());
        }
        match &self.top {
            Some(top) => text.extend(
                top.iter().map(|class| format!("\n  {:5.1}%  {} ({})", class.score * 100.0, class.label, class.index)),
            ),
            None if self.saved.is_some() => {}
            None => {
                let line =
                    |name: &str, t: &Tensor| format!("\n  {name}  {} {:?}  {}", t.dtype(), t.shape(), first_values(t));
                for (name, output) in files::outputs(model, done) {
                    match files::parts(name, output) {
                        Some(parts) => text.extend(parts.iter().take(MAX_PARTS).map(|(name, part)| line(name, part))),
                        None => text += &line(name, output),
                    }
                }
            }
        }
        text
    }
}
