use infermux::*;
use infermux_tests::*;
use std::sync::mpsc;
use std::time::Duration;

fn by_priority() -> CompileOptions {
    CompileOptions::new().policy(Policy::Priority)
}

#[test]
fn a_lost_device_is_marked_raises_events_and_rejoins() {
    let bench =
        Bench::new(&[device("GPU.0", 1.0, ""), device("DLA.0", 1.0, ""), event("GPU", "lost", 0.0, "until_s = 0.5")]);
    let (sender, events) = mpsc::channel();
    let model =
        bench.model_with("MULTI:GPU,DLA", by_priority().on_event(move |event| drop(sender.send(event.clone()))));
    let done = tagged(model.request(), 1).run().unwrap();
    check(&done, 1);
    assert_eq!((done.device(), done.attempts(), done.copied_bytes()), ("DLA.0", 2, 32));

    let mut changes = events.iter().filter(|event| event.device == "GPU.0").map(|event| event.change);
    assert!(changes.any(|change| matches!(change, Change::Quarantined(why) if why.kind() == ErrorKind::Lost)));
    assert!(matches!(changes.next(), Some(Change::Readmitted)));
    assert_eq!(tagged(model.request(), 2).run().unwrap().device(), "GPU.0");
    let text = model.stats().unwrap().to_prometheus();
    let labels = r#"{model="negate.onnx",device="GPU.0",simulated="true""#;
    assert!(text.contains(&format!("infermux_device_errors_total{labels}}} 1\n")), "{text}");
    assert!(text.contains(&format!("infermux_device_state{labels},state=\"active\"}} 1\n")));
}

#[test]
fn a_device_does_not_come_back_with_other_weights() {
    let bench = Bench::new(&[device("GPU.0", 1.0, ""), event("GPU", "lost", 0.0, "until_s = 0.1")]);
    let model = bench.model_with("MULTI:GPU,RTEN", by_priority());
    write_model(&bench.path, "Relu", Some(8));
    check(&tagged(model.request(), 1).run().unwrap(), 1);
    eventually(|| stats_of(&model, "GPU.0").last_error.unwrap().to_string().contains("compile the model again"));
}

#[test]
fn what_a_hung_run_writes_when_it_wakes_harms_nothing() {
    // On a busy machine the hang may end before the watchdog has looked. Such a try is repeated.
    eventually(|| {
        let same_memory = "[[device]]\nname = 'DLA.0'\nservice_ms = 1\nmemory = 'GPU.0'\n".to_owned();
        let bench = Bench::new(&[device("GPU.0", 1.0, ""), same_memory, event("GPU", "hang", 0.0, "until_s = 1")]);
        let model = bench.model_with("MULTI:GPU,DLA", by_priority().set("GPU", "hang_ms", 20));
        let mut first = tagged(model.request(), 0);
        first.set_output("y", Tensor::zeros(DType::F32, &[1, 8]).unwrap()).unwrap();
        let mut held = vec![first.run().unwrap()];
        held.extend((1..50).map(|tag| tagged(model.request(), tag).run().unwrap()));
        await_state(&model, "GPU.0", DeviceState::Active);
        held.iter().zip(0..).for_each(|(done, tag)| check(done, tag));
        (held[0].device(), held[0].attempts()) == ("DLA.0", 2)
    });
}

#[test]
fn deadlines_and_cancelling_end_requests_on_a_hung_device_and_hand_the_inputs_back() {
    let bench = Bench::new(&[device("GPU.0", 1.0, "workers = 1"), event("GPU", "hang", 0.0, "")]);
    let model = bench.model_with("GPU", CompileOptions::new().set("GPU", "timeout_ms", 0));
    let (running, queued, mut timed) =
        (tagged(model.request(), 1).start(), tagged(model.request(), 2).start(), tagged(model.request(), 3));
    timed.set_deadline(Duration::from_millis(20));
    let expired = timed.run().unwrap_err();
    queued.cancel();
    running.cancel();
    let failures = [running.wait().unwrap_err(), queued.wait().unwrap_err(), expired];
    assert_eq!(
        failures.each_ref().map(|failed| (failed.kind(), failed.attempts())),
        [(ErrorKind::Cancelled, 1), (ErrorKind::Cancelled, 0), (ErrorKind::Expired, 0)]
    );
    failures
        .iter()
        .zip(1..)
        .for_each(|(failed, tag)| assert_eq!(failed.input("x").unwrap().data::<f32>().unwrap(), values(tag)));

    let hung_input = failures[0].input("x").unwrap().bytes().as_ptr();
    drop(failures);
    let mut later: Vec<_> = (0..10).map(|_| model.request().unwrap()).collect();
    assert!(later.iter_mut().all(|request| request.input_bytes_mut("x", &[1, 8]).unwrap().as_ptr() != hung_input));
}

#[test]
fn shutting_down_never_waits_for_a_hung_device() {
    let bench = Bench::new(&[device("GPU.0", 1.0, ""), event("GPU", "hang", 0.0, "")]);
    for end in [|model: Model| model.shutdown(Duration::ZERO), drop] {
        let model = bench.model_with("GPU", CompileOptions::new().set("GPU", "timeout_ms", 0));
        let started = [1, 2, 3].map(|tag| tagged(model.request(), tag).start());
        end(model);
        assert!(
            started
                .into_iter()
                .all(|pending| pending.is_done() && pending.wait().unwrap_err().kind() == ErrorKind::Cancelled)
        );
    }
}

#[test]
fn with_every_device_lost_requests_fail_by_name_and_health_can_be_read() {
    let bench = Bench::new(&[
        device("GPU.0", 1.0, ""),
        device("DLA.0", 1.0, ""),
        event("GPU", "lost", 0.0, ""),
        event("DLA", "hang", 0.0, ""),
    ]);
    let model = bench.model_with("MULTI:GPU,DLA", CompileOptions::new().set("DLA", "timeout_ms", 50));
    let message = "no device can run the request: GPU.0: the simulated device is lost; DLA.0: a request on this device did not return within 50 ms";
    assert_eq!(tagged(model.request(), 1).run().unwrap_err().error(), &Error::new(ErrorKind::Lost, message));
    assert!(model.stats().unwrap().devices.iter().all(|device| device.state == DeviceState::Quarantined));
}

#[test]
fn a_request_kept_on_one_device_does_not_leave_it() {
    let bench = Bench::new(&[device("GPU.0", 0.0, ""), event("GPU", "error", 0.0, "")]);
    let failed = tagged(bench.model("MULTI:GPU,RTEN").request_on("GPU"), 1).run().unwrap_err();
    assert_eq!((failed.kind(), failed.attempts()), (ErrorKind::Transient, 8));
}
