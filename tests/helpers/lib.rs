//! What the tests of the Rust API share: a small model, and simulated machines.

use infermux::{CompileOptions, Completed, Core, DeviceState, DeviceStats, Model, Request};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Long enough for anything that is going to happen at all.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A file that `cargo build --workspace` leaves beside the tests' folder.
pub fn built(name: &str) -> PathBuf {
    let path = std::env::current_exe().unwrap().parent().unwrap().with_file_name(name);
    assert!(path.exists(), "{} is missing: run the tests with `make test`", path.display());
    path
}

/// A folder with a model that negates `x` into `y`, and a core that has a profile's devices besides the real ones.
pub struct Bench {
    /// Removed with the bench.
    pub folder: tempfile::TempDir,
    /// The model's file.
    pub path: PathBuf,
    /// The devices.
    pub core: Core,
}

/// Writes a model with one operator, from `x` to `y`, both of shape `[1, width]`; `None` is a dynamic width.
pub fn write_model(path: &Path, operator: &str, width: Option<i64>) {
    write_shaped_model(path, operator, [Some(1), width]);
}

/// The same, with any two dimensions.
pub fn write_shaped_model(path: &Path, operator: &str, dims: [Option<i64>; 2]) {
    std::fs::write(path, infermux_onnx::small::of_one_operator(operator, &dims)).unwrap();
}

/// A `[[device]]` of a profile, in a memory of its own. `more` holds further lines.
pub fn device(name: &str, service_ms: f64, more: &str) -> String {
    format!("[[device]]\nname = '{name}'\nservice_ms = {service_ms}\nmemory = '{name}'\n{more}\n")
}

/// An `[[event]]` of a profile.
pub fn event(device: &str, kind: &str, at_s: f64, more: &str) -> String {
    format!("[[event]]\ndevice = '{device}'\nkind = '{kind}'\nat_s = {at_s}\n{more}\n")
}

impl Bench {
    /// With these parts of a profile, which may be none.
    pub fn new(profile: &[String]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (path, profile_path) = (folder.path().join("negate.onnx"), folder.path().join("profile.toml"));
        write_model(&path, "Neg", Some(8));
        std::fs::write(&profile_path, profile.concat()).unwrap();
        let builder = Core::builder().plugin_path(Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/lib/infermux"));
        let core = if profile.is_empty() { builder } else { builder.simulate(profile_path) }.build().unwrap();
        Self { folder, path, core }
    }

    /// The model, with every device ready.
    pub fn model(&self, devices: &str) -> Model {
        self.model_with(devices, CompileOptions::new())
    }

    /// The same, with options.
    pub fn model_with(&self, devices: &str, options: CompileOptions) -> Model {
        self.core.compile_with(&self.path, devices, options.strict(true)).unwrap()
    }
}

/// An input that no other tag below 2^24 has.
pub fn values(tag: u32) -> [f32; 8] {
    std::array::from_fn(|index| if index % 2 == 0 { tag as f32 } else { index as f32 })
}

/// Fills a request's lent buffer.
pub fn tagged(request: infermux::Result<Request>, tag: u32) -> Request {
    let mut request = request.unwrap();
    request.input_mut("x").unwrap().copy_from_slice(&values(tag));
    request
}

/// Checks that this is the answer to that tag.
#[track_caller]
pub fn check(done: &Completed, tag: u32) {
    assert_eq!(done.output::<f32>("y").unwrap(), values(tag).map(|value| -value));
}

/// The elements of a request with rows. Each row starts with its tag, and its number.
fn row_values(tag: u32, [rows, width]: [usize; 2]) -> impl Iterator<Item = f32> {
    (0..rows * width).map(move |index| if index % width == 0 { tag as f32 } else { index as f32 })
}

/// Fills a request's lent buffer, in this shape.
pub fn with_rows(request: infermux::Result<Request>, tag: u32, shape: [usize; 2]) -> Request {
    let mut request = request.unwrap();
    let elements = request.input_mut_shaped("x", &shape).unwrap();
    elements.iter_mut().zip(row_values(tag, shape)).for_each(|(to, from)| *to = from);
    request
}

/// Checks that this is the answer to that request.
#[track_caller]
pub fn check_rows(done: &Completed, tag: u32, shape: [usize; 2]) {
    let answer = done.output_tensor("y").unwrap();
    assert_eq!(answer.shape(), shape);
    assert!(answer.data::<f32>().unwrap().iter().map(|value| -value).eq(row_values(tag, shape)), "request {tag}");
}

/// One device's statistics.
pub fn stats_of(model: &Model, name: &str) -> DeviceStats {
    model.stats().unwrap().devices.into_iter().find(|device| device.name == name).unwrap()
}

/// Waits for something that must come true.
#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "it never came true");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Waits for a device to reach a state.
#[track_caller]
pub fn await_state(model: &Model, name: &str, state: DeviceState) {
    eventually(|| stats_of(model, name).state == state);
}
