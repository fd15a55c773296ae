//! Several models of one `Core`.

use infermux::*;
use infermux_tests::*;
use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, RwLock};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

fn at(priority: Priority) -> CompileOptions {
    CompileOptions::new().priority(priority).set("GPU", "hang_ms", 0)
}

#[test]
fn a_high_priority_overtakes_the_backlog_of_a_low_one() {
    let bench = Bench::new(&[device("GPU.0", 5.0, "")]);
    let [low, high] = [Priority::Low, Priority::High].map(|priority| bench.model_with("GPU", at(priority)));
    let start = |model: &Model| Vec::from_iter((0..20).map(|tag| tagged(model.request(), tag).start()));
    high.pause("GPU").unwrap();
    let (urgent, backlog) = (start(&high), start(&low));
    high.resume("GPU").unwrap();
    let began = |pending: Pending| pending.wait().unwrap().run_time().start;
    let urgent = BTreeSet::from_iter(urgent.into_iter().map(began));
    let contested = *urgent.first().unwrap()..*urgent.last().unwrap();
    let in_between = backlog.into_iter().map(began).filter(|time| contested.contains(time)).count();
    // Its two workers may have been given a run already. After that, a lower priority gets a run a second.
    let allowed = 2 + (contested.end - contested.start).as_secs_f64().ceil() as usize;
    assert!(in_between <= allowed, "{in_between} runs of the low priority came first");
}

#[test]
fn a_device_that_one_model_finds_lost_is_lost_and_back_for_an_idle_one() {
    let bench = Bench::new(&[device("GPU.0", 1.0, ""), event("GPU", "lost", 0.0, "until_s = 0.2")]);
    let (sender, events) = std::sync::mpsc::channel();
    let idle = bench.model_with("GPU", CompileOptions::new().on_event(move |it| drop(sender.send(it.change.clone()))));
    check(&tagged(bench.model("GPU").request(), 1).run().unwrap(), 1);

    let mut changes = std::iter::from_fn(|| events.recv_timeout(PATIENCE).ok());
    let cause = changes.find_map(|change| if let Change::Quarantined(why) = change { Some(why) } else { None });
    assert_eq!(cause.unwrap().to_string(), "GPU.0 was lost while serving negate.onnx: the simulated device is lost");
    assert!(matches!(changes.next(), Some(Change::Readmitted)));
    assert_eq!(tagged(idle.request(), 2).run().unwrap().attempts(), 1);
}

/// The third model has both devices, so the other two come under one lock while they run.
#[test]
fn loading_closing_and_bad_requests_cost_the_other_models_no_request() {
    let bench = Bench::new(&[device("GPU.0", 0.1, ""), device("DLA.0", 0.1, "")]);
    let patient = || at(Priority::Medium).set("DLA", "hang_ms", 0);
    let models = ["GPU", "DLA"].map(|name| bench.model_with(name, CompileOptions::new().set(name, "hang_ms", 0)));
    let is_over = AtomicBool::new(false);
    let stream = |model: &Model| {
        let tags = (0..).take_while(|&tag| tag < 100 || !is_over.load(SeqCst));
        let fill = |tag, request: &mut Request| request.input_mut("x").map(|x| x.copy_from_slice(&values(tag)));
        model.map_with(tags, fill).zip(0..).for_each(|(done, tag)| check(&done.unwrap(), tag));
    };
    let churn = || {
        for round in 0..20 {
            let other = bench.model_with("MULTI:GPU,DLA", patient());
            assert_eq!(other.request().unwrap().run().unwrap_err().kind(), ErrorKind::BadRequest);
            let started = Vec::from_iter((0..8).map(|tag| tagged(other.request(), tag).start()));
            other.shutdown(Duration::from_micros(100 * round));
            assert!(started.iter().all(Pending::is_done));
            assert!(bench.core.compile(bench.folder.path().join("profile.toml"), "MULTI:GPU,DLA").is_err());
        }
    };
    std::thread::scope(|scope| {
        models.iter().for_each(|model| drop(scope.spawn(move || stream(model))));
        let churned = scope.spawn(churn).join();
        is_over.store(true, SeqCst);
        churned.unwrap();
    });
    let stats = bench.core.stats().unwrap().models;
    assert_eq!(Vec::from_iter(stats.iter().map(|it| it.failed + it.cancelled + it.retried)), [0, 0]);
}

#[test]
fn the_cores_page_has_each_family_once_and_no_series_twice() {
    let bench = Bench::new(&[]);
    let [first, second, closed] = [(); 3].map(|()| bench.model("RTEN"));
    closed.shutdown(Duration::ZERO);
    for model in [&first, &second, &second] {
        check(&tagged(model.request(), 1).run().unwrap(), 1);
    }
    let stats = bench.core.stats().unwrap();
    let counts = Vec::from_iter(stats.models.iter().map(|it| (it.model.as_str(), it.completed)));
    assert_eq!(counts, [("negate.onnx", 1), ("negate.onnx#2", 2)]);

    let page = stats.to_prometheus();
    assert!(page.contains("infermux_requests_total{model=\"negate.onnx#2\",outcome=\"completed\"} 2\n"), "{page}");
    let mut seen = std::collections::HashSet::new();
    let mut family = "";
    for line in page.lines().filter(|line| !line.starts_with("# HELP")) {
        let (key, _) = line.rsplit_once(' ').unwrap();
        family = key.strip_prefix("# TYPE ").unwrap_or(family);
        let is_of_family =
            ["", "_bucket", "_sum", "_count"].iter().any(|it| key.starts_with(&format!("{family}{it}{{")));
        assert!(seen.insert(key) && (key.starts_with('#') || is_of_family), "{line}");
    }
}

#[test]
fn callbacks_that_block_take_64_threads_and_hold_up_no_other_model() {
    let bench = Bench::new(&[]);
    let [blocked, free] = [(); 2].map(|()| bench.model("RTEN"));
    let gate = Arc::new(RwLock::new(()));
    let shut = gate.write().unwrap();
    let entered = Arc::new(AtomicUsize::new(0));
    for tag in 0..200 {
        let (gate, entered) = (gate.clone(), entered.clone());
        tagged(blocked.request(), tag).start().on_done(move |done| {
            entered.fetch_add(1, SeqCst);
            drop(gate.read());
            check(&done.unwrap(), tag);
        });
    }
    eventually(|| blocked.stats().unwrap().completed == 200 && entered.load(SeqCst) >= 64);
    let (sender, answers) = std::sync::mpsc::channel();
    tagged(free.request(), 1).start().on_done(move |done| drop(sender.send(done)));
    check(&answers.recv_timeout(PATIENCE).unwrap().unwrap(), 1);
    let at_once = entered.load(SeqCst);
    drop(shut);
    drop(blocked);
    assert_eq!((at_once, entered.load(SeqCst)), (64, 200));
}

#[test]
fn callbacks_that_wait_for_a_lease_let_those_that_hold_them_run() {
    let bench = Bench::new(&[]);
    let model = bench.model_with("RTEN", CompileOptions::new().max_requests(100));
    let gate = Arc::new(RwLock::new(()));
    let shut = gate.write().unwrap();
    let (sender, answers) = std::sync::mpsc::channel();
    // The first 64 give their leases up, and the later requests take all of them.
    for tag in 0..164 {
        let (model, gate, sender) = (model.clone(), gate.clone(), sender.clone());
        tagged(model.request(), tag).start().on_done(move |done| {
            drop(done);
            drop(gate.read());
            sender.send(model.request().map(drop)).unwrap();
        });
    }
    drop(shut);
    (0..164).for_each(|_| answers.recv_timeout(PATIENCE).unwrap().unwrap());
}

struct Counter(AtomicUsize);

impl Wake for Counter {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

#[test]
fn a_lease_that_comes_back_wakes_one_waiting_task_and_not_all() {
    const TASKS: usize = 1000;
    let bench = Bench::new(&[]);
    let model = bench.model_with("RTEN", CompileOptions::new().max_requests(1));
    // A task is also woken after a second, to see whether waiting has become hopeless. A slow try is repeated.
    eventually(|| {
        let wakes = Arc::new(Counter(0.into()));
        let waker = Waker::from(wakes.clone());
        let mut context = Context::from_waker(&waker);
        let held = model.request().unwrap();
        let mut tasks = Vec::from_iter((0..TASKS).map(|_| Box::pin(model.request_async())));
        assert!(tasks.iter_mut().all(|task| task.as_mut().poll(&mut context).is_pending()));
        drop(held);
        let at_first = wakes.0.load(SeqCst);
        assert!(tasks.into_iter().all(|task| pin!(task).poll(&mut context).map(Result::unwrap).is_ready()));
        (at_first, wakes.0.load(SeqCst)) == (1, TASKS)
    });
}
