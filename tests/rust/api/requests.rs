use futures::executor::block_on;
use infermux::*;
use infermux_tests::*;
use std::cell::Cell;
use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::thread;
use std::time::Duration;

#[test]
fn sixteen_threads_sending_a_hundred_thousand_requests_each_get_their_own_answers() {
    let bench = Bench::new(&[]);
    for policy in [Policy::Adaptive, Policy::Priority, Policy::RoundRobin] {
        let model = &bench.model_with("MULTI:ORT,RTEN", CompileOptions::new().policy(policy));
        thread::scope(|scope| {
            for sender in 0..16 {
                scope.spawn(move || {
                    for tag in (sender..100_000).step_by(16) {
                        let (request, (answer, answers)) = (tagged(model.request(), tag), mpsc::channel());
                        let done = match tag / 16 % 4 {
                            0 => request.run(),
                            1 => Some(request.start())
                                .filter(|pending| pending.wait_timeout(PATIENCE))
                                .expect("a stall")
                                .wait(),
                            2 => block_on(request.start()),
                            _ => {
                                request.start().on_done(move |done| answer.send(done).unwrap());
                                answers.recv_timeout(PATIENCE).expect("a stall")
                            }
                        };
                        check(&done.unwrap(), tag);
                    }
                });
            }
        });
        let stats = model.stats().unwrap();
        assert_eq!((stats.completed, stats.devices.iter().map(|device| device.completed).sum()), (100_000, 100_000));
    }
}

#[test]
fn a_burst_of_one_more_request_than_there_are_workers_never_stalls() {
    let model = Bench::new(&[]).model("ORT(2)");
    for _ in 0..20_000 {
        let burst = [0, 1, 2].map(|tag| tagged(model.request(), tag).start());
        assert!(burst.iter().all(|pending| pending.wait_timeout(PATIENCE)));
    }
}

#[test]
fn one_handle_reaches_all_four_gpus_and_each_result_names_its_own() {
    let bench = Bench::new(&[0, 1, 2, 3].map(|index| device(&format!("GPU.{index}"), 20.0, "")));
    let model = bench.model("MULTI:GPU");
    let results: Vec<_> = model
        .map_with(0..100, |tag, request| request.input_mut("x").map(|x| x.copy_from_slice(&values(tag))))
        .collect();
    for device in model.stats().unwrap().devices {
        let named = results.iter().flatten().filter(|done| done.device() == device.name && done.is_simulated()).count();
        assert!(named > 0 && named as u64 == device.completed, "{device:?}");
    }
}

#[test]
fn a_wrong_name_type_or_shape_is_refused_and_harms_nothing() {
    let model = Bench::new(&[]).model("RTEN");
    let mut request = model.request().unwrap();
    let errors = [
        request.input_mut::<f32>("image").map(drop),
        request.input_mut::<u8>("x").map(drop),
        request.input_mut_shaped::<f32>("x", &[1, 32]).map(drop),
        request.set_input(0, Tensor::zeros(DType::I64, &[1, 8]).unwrap()),
        request.set_output("y", Tensor::zeros(DType::F32, &[8]).unwrap()),
        request.run().map(drop).map_err(Error::from),
    ];
    let expected = [
        r#"negate.onnx has no input "image"; it has "x""#,
        r#"input "x": the tensor holds float32, not uint8"#,
        r#"input "x" has shape [1, 32], but negate.onnx takes [1, 8]"#,
        r#"input "x" has type int64, but negate.onnx takes float32"#,
        r#"output "y" has shape [8], but negate.onnx gives [1, 8]"#,
        r#"input "x" was not set"#,
    ];
    assert_eq!(errors, expected.map(|message| Err(Error::new(ErrorKind::BadRequest, message))));
    check(&tagged(model.request(), 1).run().unwrap(), 1);
    assert!(model.request().unwrap().run().is_err(), "what the last request left in the buffer is not an input");
    assert_eq!(stats_of(&model, "RTEN").errors, 0);
}

#[test]
fn dynamic_shapes_may_change_with_each_request_and_results_stay_whole() {
    let bench = Bench::new(&[device("GPU.0", 0.0, "")]);
    write_model(&bench.path, "Neg", None);
    for devices in ["RTEN", "ORT", "GPU"] {
        let model = bench.model(devices);
        let fill = |width: usize, request: &mut Request| {
            request.input_mut_shaped("x", &[1, width]).map(|x| x.fill(width as f32))
        };
        let widths = [3, 1000, 0, 1, 70_000, 3];
        let results: Vec<_> = model.map_with(widths, fill).collect();
        drop(model);
        for (width, done) in widths.into_iter().zip(results) {
            let y = done.unwrap().take_output("y").unwrap();
            assert_eq!((y.shape(), y.data::<f32>().unwrap()), (&[1, width][..], &vec![-(width as f32); width][..]));
        }
    }
}

#[test]
fn map_keeps_order_in_bounded_memory_and_a_bad_item_costs_only_itself() {
    let bench = Bench::new(&[device("GPU.0", 0.1, "jitter = 1"), device("DLA.0", 1.0, "jitter = 1")]);
    let model = bench.model_with("MULTI:GPU,DLA", CompileOptions::new().max_requests(16));
    let read = Cell::new(0);
    let input = |tag| [if tag == 7 { Tensor::default() } else { Tensor::new(&[1, 8], values(tag).into()).unwrap() }];
    let results = model.map((0..500).inspect(|_| read.set(read.get() + 1)).map(input)).zip(0..);
    for (result, tag) in results.inspect(|(_, tag)| assert!(read.get() <= tag + 17)).collect::<Vec<_>>() {
        match result {
            Ok(done) => check(&done, tag),
            Err(failed) => assert_eq!((tag, failed.kind()), (7, ErrorKind::BadRequest)),
        }
    }
    assert_eq!(model.stats().unwrap().completed, 499);
}

#[test]
fn map_gives_finished_results_before_it_asks_a_live_source_for_more() {
    let model = Bench::new(&[device("GPU.0", 1.0, "workers = 4")]).model("GPU");
    let input = |tag| [Tensor::new(&[1, 8], values(tag).into()).unwrap()];
    let (read, finish) = (Cell::new(0), || eventually(|| model.stats().unwrap().in_flight == 0));
    let frame = |pause| {
        std::thread::sleep(Duration::from_millis(pause));
        input(read.replace(read.get() + 1))
    };
    let slow: Box<dyn Iterator<Item = _>> = Box::new((0..100).map(|_| frame(11)));
    for source in [slow, Box::new(std::iter::repeat_with(|| frame(0)))] {
        read.set(0);
        let mut results = model.map(source);
        check(&results.next().unwrap().unwrap(), 0);
        finish();
        let started = read.get();
        (1..started).for_each(|tag| check(&results.next().unwrap().unwrap(), tag));
        assert_eq!(read.get(), started);
    }
    read.set(0);
    let bad_first = std::iter::repeat_with(|| [Tensor::default()]).inspect(|_| read.set(read.get() + 1));
    assert!(model.map(bad_first).next().unwrap().is_err() && read.get() == 1);
}

#[test]
fn a_callback_may_block_panic_or_run_requests_without_delaying_others() {
    let model = Bench::new(&[]).model("RTEN(1)");
    tagged(model.request(), 0).start().on_done(|_| panic!("on purpose"));
    // Each callback waits for all the others, so they finish only if none waits for a thread.
    let (meeting, (finished, finishes)) = (Arc::new(Barrier::new(20)), mpsc::channel());
    for tag in 0..20 {
        let (model_inside, meeting, finished) = (model.clone(), meeting.clone(), finished.clone());
        tagged(model.request(), tag).start().on_done(move |done| {
            meeting.wait();
            check(&done.unwrap(), tag);
            check(&tagged(model_inside.request(), tag + 100).start().wait().unwrap(), tag + 100);
            finished.send(()).unwrap();
        });
    }
    drop(model);
    (0..20).for_each(|_| finishes.recv_timeout(PATIENCE).unwrap());
}

#[test]
fn dropping_the_model_finishes_what_was_started() {
    let model = Bench::new(&[device("GPU.0", 10.0, "")]).model("GPU");
    let called = Arc::new(Mutex::new(0));
    let (pending, unstarted, counter) =
        (tagged(model.request(), 1).start(), tagged(model.request(), 2), called.clone());
    drop(tagged(model.request(), 3).start());
    std::mem::forget(tagged(model.request(), 4).start());
    tagged(model.request(), 5).start().on_done(move |done| *counter.lock().unwrap() += u32::from(done.is_ok()));
    drop(model);
    assert_eq!(*called.lock().unwrap(), 1);
    check(&pending.wait().unwrap(), 1);
    assert_eq!(unstarted.run().unwrap_err().kind(), ErrorKind::Cancelled);
}

#[test]
fn serving_starts_with_the_first_device_and_the_others_join() {
    let bench = Bench::new(&[device("GPU.0", 1.0, "compile_s = 3600"), device("DLA.0", 1.0, "compile_s = 0.3")]);
    let model = bench.core.compile(&bench.path, "MULTI:GPU,DLA,RTEN").unwrap();
    check(&tagged(model.request(), 1).run().unwrap(), 1);
    assert_eq!(tagged(model.request_on("DLA"), 1).run().unwrap().device(), "DLA.0");
    assert_eq!(stats_of(&model, "GPU.0").state, DeviceState::Compiling);
}

#[test]
fn devices_can_be_paused_resumed_and_reordered_while_requests_run() {
    let model = Bench::new(&[]).model_with("MULTI:RTEN,ORT", CompileOptions::new().policy(Policy::Priority));
    let serving = || tagged(model.request(), 0).run().unwrap().device().to_owned();
    assert_eq!(serving(), "RTEN");
    model.reorder(&["ort"]).unwrap();
    assert_eq!(serving(), "ORT");
    model.pause("ORT").unwrap();
    assert_eq!(serving(), "RTEN");
    let kept = tagged(model.request_on("ORT"), 5).start();
    assert!(!kept.wait_timeout(Duration::from_millis(50)));
    model.resume("ORT").unwrap();
    check(&kept.wait().unwrap(), 5);
    assert_eq!(model.pause("GPU").unwrap_err().kind(), ErrorKind::BadConfig);
}
