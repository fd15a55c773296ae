//! The DPU plugin through the Rust API, on the real VART over the software card.

use infermux::*;
use infermux_tests::{PATIENCE, built};
use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{env, fs, thread};

const SIZE: usize = 72;

fn fake(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/fakes").join(name)
}

/// Runs `body` in a new process with such a card, since VART takes its card once. It locks the card as XRT's layer does,
/// under a number of its own.
fn on_card(settings: &[(&str, u32)], body: impl FnOnce()) {
    static CARDS: AtomicU32 = AtomicU32::new(0);
    if env::var_os("FAKE_DPU_LOG").is_some() {
        return body();
    }
    if !fake("dpu.env").exists() && env::var_os("CI").is_none() {
        use std::io::Write;
        // `eprintln!` would be captured, and the skip silent.
        return drop(writeln!(std::io::stderr(), "skipped: the software DPU card needs VART and `make fakes`"));
    }
    let (log, card) =
        (tempfile::NamedTempFile::new().unwrap(), process::id() * 100 + CARDS.fetch_add(1, Ordering::Relaxed));
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
        .envs(settings.iter().map(|(key, value)| (format!("FAKE_DPU_{key}"), value.to_string())))
        .envs([("LD_PRELOAD", fake("dpu/libprobe.so")), ("INFERMUX_COMMAND", built("infermux"))])
        .env("FAKE_DPU_LOG", log.path())
        .env("XLNX_ENABLE_DEVICES", card.to_string())
        .env_remove("DISABLE_DPU_CONTROLLER_XRT")
        .output()
        .unwrap();
    let _ = fs::remove_file(format!("/tmp/DPU_{card}"));
    let [out, errors] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success() && out.contains("1 passed"), "{}\n{out}{errors}", output.status);
}

/// The numbers of each such event that the card saw in this process.
fn events(kind: &str) -> Vec<Vec<usize>> {
    let log = fs::read_to_string(env::var_os("FAKE_DPU_LOG").unwrap()).unwrap();
    let prefix = format!("{} {kind} ", process::id());
    let numbers = |line: &str| line.split(' ').map(|number| number.parse().unwrap()).collect();
    log.lines().filter_map(|line| line.strip_prefix(&prefix)).map(numbers).collect()
}

fn compile(files: impl Into<ModelFiles>, devices: &str, options: CompileOptions) -> Result<Model> {
    let core = Core::builder().plugin_path(built("libinfermux_plugin_dpu.so")).build()?;
    core.compile_with(files, devices, options.strict(true).policy(Policy::RoundRobin))
}

fn in_process() -> CompileOptions {
    CompileOptions::new().set("DPU", "isolate", false)
}

fn tiny(options: CompileOptions) -> Model {
    compile(fake("tiny.xmodel"), "MULTI:DPU", options).unwrap()
}

fn bias(index: usize) -> i32 {
    index as i32 % 17 - 8
}

/// Each tag has its own input, and its own answer.
fn input(tag: usize) -> [i8; SIZE] {
    let digit = |index: usize| (tag >> (index % 3 * 5) & 31) as i32;
    std::array::from_fn(|index| if index < 60 { digit(index) + 1 - bias(index) } else { (tag * index) as i32 } as i8)
}

fn answer(tag: usize) -> [i8; SIZE] {
    let input = input(tag);
    std::array::from_fn(|index| (2 * (i32::from(input[index]) + bias(index))).clamp(0, 127) as i8)
}

fn start(model: &Model, tag: usize) -> Pending {
    let mut request = model.request().unwrap();
    request.input_mut("x").unwrap().copy_from_slice(&input(tag));
    request.start()
}

fn is_exact(done: &Completed, tag: usize) -> bool {
    done.output::<i8>("y").unwrap() == answer(tag)
}

/// Keeps enough in flight to fill batches.
fn stream(model: &Model, count: usize, mut each: impl FnMut(Completed, usize)) {
    let mut flying = VecDeque::new();
    for tag in 0..count + 16 {
        flying.extend((tag < count).then(|| start(model, tag)));
        if let Some(tag) = tag.checked_sub(16) {
            each(flying.pop_front().unwrap().wait().unwrap(), tag);
        }
    }
}

fn a_thousand_are_exact_and_in_place() {
    let model = tiny(in_process());
    let (copies, mut held) = (events("copy").len(), HashSet::new());
    stream(&model, 1000, |done, tag| {
        assert!(is_exact(&done, tag), "request {tag} is wrong");
        assert!(done.is_simulated() && done.copied_bytes() == 0);
        let core: usize = done.device().strip_prefix("DPU.").unwrap().parse().unwrap();
        let [x, y] = [done.input("x"), done.output_tensor("y")].map(|tensor| tensor.unwrap().bytes().as_ptr().addr());
        held.insert((core, x, y));
    });
    // The named core read the very bytes that were filled, and wrote those that were read.
    let jobs = events("job");
    let touched: HashSet<_> =
        jobs.iter().flat_map(|job| job[1..].chunks(2).map(|row| (job[0], row[0], row[1]))).collect();
    assert!(held.is_subset(&touched));
    assert_eq!(held.iter().map(|(core, ..)| *core).collect::<HashSet<_>>(), [0, 1].into());
    assert_eq!(events("copy").len(), copies);
    assert_eq!(jobs.len() < 1000, jobs[0].len() > 3, "{} jobs", jobs.len());
}

#[test]
fn batches_of_one() {
    on_card(&[], a_thousand_are_exact_and_in_place);
}

#[test]
fn batches_of_three() {
    on_card(&[("BATCH", 3), ("JOB_US", 1000)], a_thousand_are_exact_and_in_place);
}

fn none_is_exact() {
    stream(&tiny(in_process()), 50, |done, tag| assert!(!is_exact(&done, tag)));
}

#[test]
fn without_the_sync_before_a_job_every_answer_is_wrong() {
    on_card(&[("DROP_SENDS", 1)], none_is_exact);
}

#[test]
fn without_the_sync_after_a_job_every_answer_is_wrong() {
    on_card(&[("DROP_FETCHES", 1)], none_is_exact);
}

#[test]
fn writing_into_a_result_spoils_no_later_one() {
    on_card(&[], || {
        stream(&tiny(in_process()), 200, |mut done, tag| {
            assert!(is_exact(&done, tag), "request {tag} is wrong");
            done.take_output("y").unwrap().bytes_mut().fill(0xee);
        });
    });
}

#[test]
fn results_can_be_held_past_the_cards_memory_and_past_the_model() {
    on_card(&[("BATCH", 3), ("MEMORY_MB", 2)], || {
        let (model, mut held, mut copied) = (tiny(in_process().set("DPU", "lend_mb", 1)), Vec::new(), Vec::new());
        stream(&model, 1000, |mut done, _| {
            copied.push(done.copied_bytes());
            held.push(done.take_output("y").unwrap());
        });
        assert!(copied[0] == 0 && copied[999] >= SIZE as u64);
        model.shutdown(PATIENCE);
        drop(model);
        assert!(held.iter().enumerate().all(|(tag, tensor)| tensor.data::<i8>().unwrap() == answer(tag)));
        drop(held);
        infermux_tests::eventually(|| events("memory").last().unwrap() == &[0]);
    });
}

#[test]
fn a_blob_that_was_made_for_another_layout_is_copied() {
    on_card(&[], || {
        let files = ModelFiles::from(fake("tiny.xmodel")).with("DPU.1", fake("dpu/moved.xmodel"));
        let mut copied = HashSet::new();
        stream(&compile(files, "MULTI:DPU", in_process()).unwrap(), 100, |done, tag| {
            assert!(is_exact(&done, tag));
            copied.insert(done.copied_bytes());
        });
        assert_eq!(copied, [0, SIZE as u64].into());
    });
}

#[test]
fn models_are_still_tried_while_the_application_has_the_card() {
    on_card(&[], || {
        let (model, folder) = (tiny(in_process()), tempfile::tempdir().unwrap());
        // XIR reads this, and VART aborts when it makes a runner.
        let mut bytes = fs::read(fake("tiny.xmodel")).unwrap();
        let at = bytes.windows(7).position(|window| window == b"mc_code").unwrap();
        bytes[at] = b'X';
        fs::write(folder.path().join("no_code.xmodel"), bytes).unwrap();
        let refusal = compile(folder.path().join("no_code.xmodel"), "DPU", in_process()).err().unwrap();
        assert!(refusal.to_string().contains("crashed"), "{refusal}");
        assert!(is_exact(&start(&model, 1).wait().unwrap(), 1));
    });
}

#[test]
fn a_second_process_is_told_who_has_the_card_until_it_is_free() {
    on_card(&[], || {
        let other = |arguments: &[&str]| Command::new(built("infermux")).args(arguments).output().unwrap();
        let bench = || other(&["bench", "-m", fake("tiny.xmodel").to_str().unwrap(), "-d", "DPU", "-niter", "1"]);
        let model = tiny(in_process());
        assert!(String::from_utf8_lossy(&other(&["devices"]).stdout).contains("DPU.1"));
        let refusal = String::from_utf8(bench().stderr).unwrap();
        assert!(refusal.contains(&format!("process {} is using the card", process::id())), "{refusal}");
        drop(model);
        infermux_tests::eventually(|| bench().status.success());
    });
}

#[test]
fn isolated_cores_share_the_card_with_their_trials_and_come_back_from_aborts() {
    on_card(&[("CORES", 3), ("ABORT_AT", 60)], || {
        let (model, mut retried) = (tiny(CompileOptions::new()), false);
        stream(&model, 100, |done, tag| {
            assert!(is_exact(&done, tag) && done.copied_bytes() >= 2 * SIZE as u64);
            retried |= done.attempts() > 1;
        });
        assert!(retried && events("job").is_empty());
    });
}

#[test]
fn a_second_core_is_told_how_to_share_the_card_and_gets_it_once_it_is_free() {
    on_card(&[("CORES", 1)], || {
        let first = tiny(CompileOptions::new());
        let refusal = compile(fake("tiny.xmodel"), "DPU", CompileOptions::new()).err().unwrap().to_string();
        assert!(refusal.contains("on one Core, or set DPU:isolate=false for them all"), "{refusal}");
        drop(first);
        assert!(is_exact(&start(&tiny(CompileOptions::new()), 1).wait().unwrap(), 1));
    });
}

#[test]
fn two_isolated_models_share_the_card_and_one_restart_brings_both_back() {
    on_card(&[("ABORT_AT", 60)], || {
        let core = Core::builder().plugin_path(built("libinfermux_plugin_dpu.so")).build().unwrap();
        let options = CompileOptions::new().strict(true).policy(Policy::RoundRobin);
        let models = [(); 2].map(|()| core.compile_with(fake("tiny.xmodel"), "MULTI:DPU", options.clone()).unwrap());
        // Enough for one child to abort, and too few for the next.
        for tag in 0..45 {
            let started = models.each_ref().map(|model| start(model, tag));
            assert!(started.into_iter().all(|pending| is_exact(&pending.wait().unwrap(), tag)));
        }
        let log = fs::read_to_string(env::var_os("FAKE_DPU_LOG").unwrap()).unwrap();
        let jobs = Vec::from_iter(log.lines().filter_map(|line| Some(line.split_once(" job ")?.0)));
        // A trial's child runs one job.
        let children: HashSet<_> = jobs.windows(2).filter(|pair| pair[0] == pair[1]).map(|pair| pair[0]).collect();
        assert_eq!(children.len(), 2);
        let devices = || core.stats().unwrap().models.into_iter().flat_map(|model| model.devices);
        assert!(devices().all(|device| device.last_error.is_some()));
        infermux_tests::eventually(|| devices().all(|device| device.state == DeviceState::Active));
    });
}
