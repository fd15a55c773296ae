//! Joining and splitting. Which sizes are chosen is tested on the virtual clock.

use infermux::*;
use infermux_tests::*;
use std::time::Duration;

fn two_gpus() -> Bench {
    let gpu = |name| device(name, 2.0, "element_us = 2");
    let bench = Bench::new(&[gpu("GPU.0"), gpu("GPU.1")]);
    write_shaped_model(&bench.path, "Neg", [None, None]);
    bench
}

fn batching() -> CompileOptions {
    CompileOptions::new().batching(true).set("GPU", "hang_ms", 0)
}

/// Runs requests of this many rows until one satisfies `is_it`.
fn until(model: &Model, rows: usize, mut is_it: impl FnMut(Completed) -> bool) {
    eventually(|| {
        let start = |tag| with_rows(model.request(), tag, [rows, 8]).start();
        let started = Vec::from_iter((0..(40 / rows as u32).max(1)).map(start));
        let answers = started.into_iter().zip(0..).map(|(pending, tag)| {
            let done = pending.wait().unwrap();
            check_rows(&done, tag, [rows, 8]);
            done
        });
        Vec::from_iter(answers).into_iter().any(&mut is_it)
    });
}

#[test]
fn waiting_requests_are_joined_with_a_counted_copy_and_a_lone_one_is_not_copied() {
    let model = two_gpus().model_with("MULTI:GPU", batching());
    until(&model, 1, |done| done.batch_size() >= 8 && done.copied_bytes() == 64 && done.attempts() == 1);
    until(&model, 1, |_| {
        let lone = with_rows(model.request(), 1, [1, 8]).run().unwrap();
        (lone.batch_size(), lone.copied_bytes()) == (1, 0)
    });
}

#[test]
fn a_large_request_is_split_over_the_devices_and_put_together_in_the_applications_buffer() {
    let model = two_gpus().model_with("MULTI:GPU", batching());
    until(&model, 501, |done| done.devices().eq(["GPU.0", "GPU.1"]) && done.batch_size() < 501);
    let mut request = with_rows(model.request(), 7, [501, 8]);
    let own = Tensor::zeros(DType::F32, &[501, 8]).unwrap();
    let address = own.bytes().as_ptr();
    request.set_output("y", own).unwrap();
    let done = request.run().unwrap();
    check_rows(&done, 7, [501, 8]);
    assert_eq!(done.output_tensor("y").unwrap().bytes().as_ptr(), address);
    let stats = model.stats().unwrap();
    assert_eq!((stats.devices.iter().map(|it| it.completed).sum::<u64>(), stats.in_flight), (stats.completed, 0));
}

#[test]
fn a_split_request_is_cancelled_expires_and_is_replaced_as_one() {
    let model = two_gpus().model_with("MULTI:GPU", batching());
    until(&model, 500, |done| done.devices().count() == 2);
    model.pause("GPU").unwrap();
    let large = |tag| with_rows(model.request(), tag, [500, 8]);
    let cancelled = large(1).start();
    assert_eq!(model.stats().unwrap().in_flight, 1);
    cancelled.cancel();
    let mut timed = large(2);
    timed.set_deadline(Duration::from_millis(5));
    let failures = [cancelled.wait(), timed.run()].map(|answer| answer.unwrap_err());
    assert_eq!(failures.each_ref().map(Failed::kind), [ErrorKind::Cancelled, ErrorKind::Expired]);
    assert_eq!(failures[0].input("x").unwrap().shape(), [500, 8]);

    let (mut sender, receiver) = model.stream(Overflow::KeepNewest);
    (3..6).for_each(|tag| _ = sender.send(large(tag)).unwrap());
    model.resume("GPU").unwrap();
    drop(sender);
    let [(2, Ok(newest))] = &Vec::from_iter(receiver)[..] else { panic!("other frames came out") };
    check_rows(newest, 5, [500, 8]);
    let stats = model.stats().unwrap();
    assert_eq!((stats.cancelled, stats.expired, stats.failed, stats.in_flight), (3, 1, 0, 0));
}

#[test]
fn a_request_on_a_device_that_has_never_answered_is_raced_without_counting_as_a_retry() {
    let shared = |name, ms| format!("[[device]]\nname = '{name}'\nservice_ms = {ms}\n");
    let bench = Bench::new(&[shared("DLA.0", 3_600_000), shared("GPU.0", 1)]);
    let model =
        bench.model_with("MULTI:DLA,GPU", CompileOptions::new().set("DLA", "hang_ms", 0).tolerance(f64::INFINITY));
    let done = tagged(model.request(), 1).run().unwrap();
    check(&done, 1);
    assert_eq!((done.device(), done.attempts(), model.stats().unwrap().retried), ("GPU.0", 1, 0));
}
