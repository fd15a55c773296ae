//! Makes other files of an ONNX model: one with fewer outputs, and those in a lower precision.

use infermux_multi::{Conversion, Method};
use infermux_onnx::{Outline, proto};
use infermux_types::{Result, bail, error, text};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

const SCRIPT: &str = include_str!("convert.py");
/// The script's status when it cannot import what it needs.
const MISSING_PACKAGE: i32 = 3;
const REMEDY: &str = "pip install onnx onnxruntime, or name a Python that has onnx and onnxruntime in INFERMUX_PYTHON";
const POLL: Duration = Duration::from_millis(10);

pub(crate) fn prune(source: &Path, outputs: &[String], target: &Path) -> Result<()> {
    let name = text::file_name(source);
    Outline::read(source).map_err(|why| why.about("the option outputs works only with ONNX files"))?;
    let mut model = proto::Model::read(source)?;
    model.keep_outputs(outputs).map_err(|why| why.about(name))?;
    model.read_external_weights(source)?;
    model.save(target)
}

/// It fails with `Transient` for want of Python or a package, and with `Unsupported` if the model is the cause.
pub(crate) fn convert(job: &Conversion) -> Result<()> {
    let log = job.target.with_extension("log");
    let status =
        run(job, &log).map_err(|why| error!(Transient, "cannot run {}: {why}; {REMEDY}", job.python.display()))?;
    let said = text::decode(&fs::read(log).unwrap_or_default());
    let cause = said.lines().rfind(|line| !line.trim().is_empty()).map_or(status.to_string(), Into::into);
    match status.code() {
        Some(0) => Ok(()),
        Some(MISSING_PACKAGE) => bail!(Transient, "{cause}; {REMEDY}"),
        Some(_) => bail!(Unsupported, "ONNX Runtime's tools cannot convert the model: {cause}"),
        None => bail!(Transient, "the conversion was stopped: {status}"),
    }
}

fn run(job: &Conversion, log: &Path) -> io::Result<ExitStatus> {
    let method = match job.method {
        Method::Fp16 => "fp16",
        Method::Int8Dynamic => "int8-dynamic",
        Method::Int8Static => "int8-static",
    };
    let ranges = if infermux_onnx::int8_saturates() { "reduce-range" } else { "full-range" };
    // Python imports from its folder, so that must be ours. Whatever the tools write there goes with it.
    let folder = job.target.parent().ok_or(io::ErrorKind::InvalidInput)?;
    // Samples are users' data, and never touch a disk. Unlike a pipe, a socket raises no signal if the child has gone.
    let (ours, theirs) = UnixStream::pair()?;
    let mut child = Command::new(job.python)
        .args(["-c", SCRIPT, method, ranges])
        .args([job.source, job.target])
        .current_dir(folder)
        .env("TMPDIR", folder)
        .env("ORT_DISABLE_TELEMETRY", "1")
        .stdin(OwnedFd::from(theirs))
        // The script watches this pipe, and cleans up after itself if this process dies.
        .stdout(Stdio::piped())
        .stderr(File::create(log)?)
        .process_group(0)
        .spawn()?;
    let samples = job.samples;
    std::thread::scope(|scope| {
        let sender = std::thread::Builder::new().spawn_scoped(scope, || {
            let sent = send(&ours, samples);
            // A process that was forked meanwhile has the socket too, so closing ours would not end it.
            ours.shutdown(std::net::Shutdown::Write).and(sent)
        });
        let status = wait(&mut child, folder, &|| sender.is_ok() && (job.is_wanted)());
        let _ = ours.shutdown(std::net::Shutdown::Both);
        status
    })
}

fn send(mut socket: &UnixStream, samples: &[std::sync::Arc<[crate::Tensor]>]) -> io::Result<()> {
    samples.iter().flat_map(|sample| sample.iter()).try_for_each(|tensor| {
        let sizes = String::from_iter(tensor.shape().iter().map(|size| format!(" {size}")));
        socket.write_all(format!("{}{sizes}\n", tensor.dtype()).as_bytes())?;
        socket.write_all(tensor.bytes())
    })
}

fn wait(child: &mut Child, folder: &Path, is_wanted: &dyn Fn() -> bool) -> io::Result<ExitStatus> {
    while is_wanted() {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        std::thread::sleep(POLL);
    }
    // In this order nothing stays behind, even if the process exits in between.
    let _ = fs::remove_dir_all(folder);
    child.kill().and_then(|()| child.wait())
}
