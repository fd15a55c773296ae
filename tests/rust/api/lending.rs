use futures::FutureExt;
use futures::executor::block_on;
use infermux::*;
use infermux_tests::*;
use std::sync::Arc;
use std::time::Duration;

#[test]
fn copied_bytes_are_exact() {
    let shared_memory = "[[device]]\nname = 'DLA.0'\nservice_ms = 0\n".to_owned();
    let model = Bench::new(&[device("GPU.0", 0.0, ""), shared_memory]).model("MULTI:GPU,DLA,ORT,RTEN");
    let input = Arc::new(Tensor::new(&[1, 8], values(3).into()).unwrap());
    let mut total = 0;
    // A device that can hang never writes to the application's buffer, and rten makes its own outputs.
    for (name, for_own_input, for_own_output) in [("GPU", 32, 32), ("DLA", 0, 32), ("ORT", 0, 0), ("RTEN", 0, 32)] {
        let lent = tagged(model.request_on(name), 3).run().unwrap();

        let mut request = model.request_on(name).unwrap();
        request.set_input("x", input.clone()).unwrap();
        let own_input = request.run().unwrap();

        let (mut request, output) = (tagged(model.request_on(name), 3), Tensor::new(&[1, 8], vec![0f32; 8]).unwrap());
        let address = output.bytes().as_ptr();
        request.set_output("y", output).unwrap();
        let mut own_output = request.run().unwrap();

        let all = [&lent, &own_input, &own_output];
        all.iter().for_each(|done| check(done, 3));
        assert_eq!(all.map(Completed::copied_bytes), [0, for_own_input, for_own_output], "{name}");
        assert_eq!(own_output.take_output("y").unwrap().bytes().as_ptr(), address);
        total += for_own_input + for_own_output;
    }
    assert_eq!((model.stats().unwrap().copied_bytes, Arc::strong_count(&input)), (total, 1));
}

#[test]
fn an_application_that_holds_results_stalls_no_device() {
    let model = Bench::new(&[]).model("ORT(1)");
    let held: Vec<_> = (0..1000).map(|tag| tagged(model.request(), tag).run().unwrap()).collect();
    held.iter().zip(0..).for_each(|(done, tag)| check(done, tag));
}

#[test]
fn an_application_that_holds_every_lease_gets_exhausted_in_each_form() {
    let model = Bench::new(&[]).model_with("RTEN", CompileOptions::new().max_requests(3));
    let held =
        (model.request().unwrap(), tagged(model.request(), 1).start(), tagged(model.request(), 2).run().unwrap());
    let attempts = [
        model.try_request(),
        model.request_timeout(Duration::from_millis(10)),
        model.request(),
        block_on(model.request_async()),
    ];
    assert_eq!(attempts.map(|attempt| attempt.unwrap_err().kind()), [ErrorKind::Exhausted; 4]);

    let (mut abandoned, mut waiting) = (Box::pin(model.request_async()), Box::pin(model.request_async()));
    assert!((&mut abandoned).now_or_never().is_none() && (&mut waiting).now_or_never().is_none());
    drop(held.0);
    drop(abandoned);
    assert!(block_on(waiting).is_ok(), "the lease that the first had been granted passes to the second");
}

#[test]
fn a_full_queue_pushes_back() {
    let model = Bench::new(&[device("GPU.0", 1.0, "")]).model_with("GPU", CompileOptions::new().max_requests(4));
    for tag in 0..200 {
        drop(tagged(model.request(), tag).start());
        assert!(model.stats().unwrap().in_flight <= 4);
    }
}

#[test]
fn a_lent_buffer_starts_as_zeros_in_each_shape_unless_that_is_turned_off() {
    let bench = Bench::new(&[device("GPU.0", 0.0, "")]);
    write_model(&bench.path, "Neg", None);
    let model = bench.model("GPU");
    drop(with_rows(model.request(), 9, [1, 8]));
    let mut request = model.request().unwrap();
    request.set_zeroing(false);
    assert_eq!(request.input_mut_shaped::<f32>("x", &[1, 8]).unwrap()[0], 9.0);
    drop(request);
    let mut request = model.request().unwrap();
    for width in [2, 8, 4] {
        let lent = request.input_mut_shaped::<f32>("x", &[1, width]).unwrap();
        assert_eq!(lent, vec![0.0; width]);
        lent.fill(5.0);
        assert_eq!(request.input_mut_shaped::<f32>("x", &[1, width]).unwrap(), vec![5.0; width]);
    }
}

#[test]
fn a_benchmark_can_fill_each_buffer_once() {
    let model = Bench::new(&[]).model("RTEN");
    assert!(!model.request().unwrap().reuse_inputs());
    drop(tagged(model.request(), 9));
    let mut request = model.request().unwrap();
    assert!(request.reuse_inputs());
    check(&request.run().unwrap(), 9);
}

#[test]
fn options_that_are_set_later_move_the_request_to_that_device_s_buffers() {
    let model = Bench::new(&[device("GPU.0", 0.0, ""), device("DLA.0", 0.0, "")]).model("MULTI:GPU,DLA");
    for (name, other) in [("GPU.0", "DLA"), ("DLA.0", "GPU")] {
        let mut request = model.try_request().unwrap();
        request.set_options(&RequestOptions::new().device(name)).unwrap();
        let refusal = request.set_options(&RequestOptions::new().device(other)).unwrap_err();
        let done = tagged(Ok(request), 1).run().unwrap();
        assert_eq!((done.device(), done.copied_bytes(), refusal.kind()), (name, 0, ErrorKind::BadRequest));
    }
    model.pause("DLA").unwrap();
    let late = model.request_with(&RequestOptions::new().device("DLA").deadline(Duration::ZERO));
    assert_eq!(tagged(late, 2).run().unwrap_err().kind(), ErrorKind::Expired);
}

#[test]
fn a_guard_keeps_the_inputs_and_their_place_though_a_stream_drops_the_request() {
    let model = Bench::new(&[device("GPU.0", 0.0, "")]).model_with("GPU", CompileOptions::new().max_requests(2));
    let (mut request, (mut sender, receiver)) = (tagged(model.request(), 1), model.stream(Overflow::KeepNewest));
    let (address, guard) = (request.input_mut::<f32>("x").unwrap().as_ptr(), request.guard_inputs());
    model.pause("GPU").unwrap();
    sender.send(request).unwrap();
    drop(receiver);
    let mut other = model.try_request().unwrap();
    assert_ne!(other.input_mut::<f32>("x").unwrap().as_ptr(), address);
    assert_eq!(model.try_request().unwrap_err().kind(), ErrorKind::Exhausted);
    drop(guard);
    assert!(model.try_request().is_ok());
}

#[test]
fn an_async_request_gets_the_devices_memory_without_waiting_for_it_as_it_is_filled() {
    let bench = Bench::new(&[device("GPU.0", 0.0, "")]);
    let fixed = bench.model("GPU");
    assert_eq!(tagged(block_on(fixed.request_async()), 1).run().unwrap().copied_bytes(), 0);

    // Only now is the size known, so this request has ordinary memory, and a later one has the device's.
    write_model(&bench.path, "Neg", None);
    let dynamic = bench.model("GPU");
    let copied = |width| {
        let done = with_rows(block_on(dynamic.request_async()), 2, [1, width]).run().unwrap();
        check_rows(&done, 2, [1, width]);
        done.copied_bytes()
    };
    assert_eq!(copied(8), 32);
    eventually(|| copied(8) == 0);
    eventually(|| copied(800) == 0);
}
