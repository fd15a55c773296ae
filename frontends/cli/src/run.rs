use crate::detect::{DetectFlags, Detector, Object};
use crate::files::{self, Contents, InputFlags};
use crate::flags::{self, ModelFlags};
use crate::top::{Class, Labels, Scores};
use crate::{Global, Outcome, Stop, boxes, console, interrupt, numbers};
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
    /// A file with one label on each line. It names the objects under --detect, and otherwise the top five classes are printed
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// What the model's scores are, for --labels [default: told from their values]
    #[arg(long, value_name = "KIND", requires = "labels")]
    scores: Option<Scores>,
    #[command(flatten)]
    detect: DetectFlags,
}

/// What the outputs are taken for.
enum Reading {
    Tensors,
    Classes(Labels),
    Objects(Detector),
}

struct Answer<'a> {
    done: Completed,
    top: Option<Vec<Class<'a>>>,
    objects: Option<Vec<Object<'a>>>,
    saved: Option<PathBuf>,
    drawn: Option<PathBuf>,
}

pub fn main(global: &Global, args: &Args) -> Outcome {
    let paths = args.input.list()?;
    let detector = args.detect.detector(args.labels.as_deref(), args.model.common_path())?;
    if let Some(folder) = &args.output {
        let extensions: &[_] = if detector.is_some() { &["npz", "png"] } else { &["npz"] };
        files::check_outputs(folder, extensions, &paths, args.model.paths().chain(args.labels.as_deref()))?;
    }
    let defaults =
        CompileOptions::new().dequantize(args.input.makes_floats() || detector.is_some() || args.labels.is_some());
    let model = args.model.compile(global, args.model.devices(), args.model.options(defaults))?;
    let input = args.input.or_preprocess(detector.as_ref().map(|it| it.usual_preprocess(&model)).as_deref());
    input.check_usable(&paths, &model)?;
    let reading = match (detector, &args.labels) {
        (Some(detector), _) => Reading::Objects(detector),
        (None, Some(path)) => Reading::Classes(Labels::load(path, &model, args.scores)?),
        (None, None) => Reading::Tensors,
    };
    if let Some(folder) = &args.output {
        files::create_output_folder(folder)?;
    }
    interrupt::wind_down([&model]);

    let read = |path: &PathBuf| input.open(path, &model);
    let (answered, failed) = std::thread::scope(|scope| {
        let inputs = files::read_ahead(scope, &paths, &read);
        answer_each(global, args, &model, &reading, &paths, inputs)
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
    reading: &Reading,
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
            let answer = Answer::read(done, reading)?;
            let Some(folder) = &args.output else { return Ok(answer) };
            answer.save(folder, path, model)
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

impl<'a> Answer<'a> {
    fn read(done: Completed, reading: &'a Reading) -> Result<Self, String> {
        let (top, objects) = match reading {
            Reading::Tensors => (None, None),
            Reading::Classes(labels) => (Some(labels.top(&done)?), None),
            Reading::Objects(detector) => (None, Some(detector.find(&done).map_err(|why| why.to_string())?)),
        };
        Ok(Self { done, top, objects, saved: None, drawn: None })
    }

    fn save(mut self, folder: &Path, path: &Path, model: &Model) -> Result<Self, String> {
        self.saved = Some(files::save(folder, path, model, &self.done)?);
        // The photo is read again, so that those in flight need not wait in memory.
        if let Some(objects) = &self.objects
            && let Some(mut photo) = files::read_picture(path)?
        {
            boxes::draw(&mut photo, objects);
            self.drawn = Some(files::save_picture(folder, path, &photo)?);
        }
        Ok(self)
    }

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
        if let Some(objects) = &self.objects {
            line["objects"] = json!(objects);
        }
        if let Some(drawn) = &self.drawn {
            line["drawn"] = json!(drawn.to_string_lossy());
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
        if let Some(saved) = self.drawn.as_ref().or(self.saved.as_ref()) {
            text += &format!(" -> {}", saved.display());
        }
        match self.objects.as_deref() {
            Some([]) => return text + "\n  no objects",
            Some(objects) => return objects.iter().fold(text, |text, object| text + "\n  " + &object.line()),
            None => {}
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
