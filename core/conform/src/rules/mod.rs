//! The rules, in the order that they are tried.

mod compiling;
mod errors;
mod leaks;
mod lifetimes;
mod memory;
mod plugin;
mod running;
mod stopping;
mod threads;

use crate::stop::{Check, broken};
use crate::subject::{Subject, Trial};
use crate::suite::Found;
use Body::{Device, Family, Plugin};

pub(crate) struct Rule {
    pub(crate) name: &'static str,
    pub(crate) demand: &'static str,
    /// Later rules need it: unless it passes, they could only repeat its finding.
    pub(crate) is_vital: bool,
    body: Body,
}

impl Rule {
    pub(crate) fn is_of_device(&self) -> bool {
        matches!(self.body, Device(_))
    }
}

enum Body {
    Plugin(fn(&Trial) -> Check<Vec<Found>>),
    Family(fn(&Trial, &str) -> Check<Vec<Found>>),
    Device(fn(&Subject) -> Check),
}

const fn rule(name: &'static str, demand: &'static str, body: Body) -> Rule {
    Rule { name, demand, is_vital: false, body }
}

const fn vital(name: &'static str, demand: &'static str, body: Body) -> Rule {
    Rule { name, demand, is_vital: true, body }
}

static RULES: &[Rule] = &[
    vital("entry", "it loads, with a whole table and usable names", Plugin(plugin::entry)),
    rule("extensions", "it returns no table for an unknown extension", Plugin(plugin::extensions)),
    vital("devices", "its devices are well described, the same each time", Family(plugin::devices)),
    rule("hardware", "its engine, kind and hardware are well named", Device(plugin::hardware)),
    vital("compile", "a model compiles, and is well described", Device(compiling::compile)),
    rule("capabilities", "it states known precisions, and its own settings", Device(plugin::capabilities)),
    rule("cancel", "a cancelled compile does no harm", Device(compiling::cancel)),
    rule("bad-model", "a missing or damaged model is the caller's fault", Device(errors::bad_model)),
    rule("bad-setting", "a wrong setting is reported as a wrong setting", Device(errors::bad_setting)),
    vital("run", "a request gives the outputs that the model declares", Device(running::run)),
    rule("answer", "the suite's own model gives the right answer", Device(running::answer)),
    rule("outputs", "every element is written, whatever memory is offered", Device(running::outputs)),
    rule("inputs", "inputs are left untouched", Device(running::inputs)),
    rule("bounds", "nothing is written outside a buffer", Device(memory::bounds)),
    rule("alignment", "tensors need only the alignment of their elements", Device(memory::alignment)),
    rule("reuse", "an answer does not depend on earlier requests", Device(running::reuse)),
    rule("ending", "a request that has ended is left alone", Device(running::ending)),
    rule("completion", "a submitted request is completed exactly once", Device(running::completion)),
    rule("bad-input", "an odd input is not reported as a device fault", Device(errors::bad_input)),
    rule("batch", "a batch gives each request its own answer", Device(running::batch)),
    rule("stop", "a stopped slot fails its runs, and still works afterwards", Device(stopping::stop)),
    rule("threads", "slots run at once, and move between threads", Device(threads::threads)),
    rule("lending", "blobs are aligned and apart, and serve any tensor", Device(memory::lending)),
    rule("import", "imported memory serves as a blob", Device(memory::import)),
    rule("device-memory", "tensors stay in the device's own memory", Device(memory::device_memory)),
    rule("lifetimes", "things are released in every legal order", Device(lifetimes::lifetimes)),
    rule("instances", "one instance outlives another", Device(lifetimes::instances)),
    rule("leaks", "no memory, file or thread is left behind", Device(leaks::leaks)),
];

pub(crate) fn of_plugin() -> impl Iterator<Item = &'static Rule> {
    RULES.iter().filter(|rule| matches!(rule.body, Plugin(_)))
}

pub(crate) fn of_family() -> impl Iterator<Item = &'static Rule> {
    RULES.iter().filter(|rule| matches!(rule.body, Family(_)))
}

pub(crate) fn of_device() -> impl Iterator<Item = &'static Rule> {
    RULES.iter().filter(|rule| rule.is_of_device())
}

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    RULES.iter().map(|rule| rule.name)
}

pub(crate) fn try_rule(trial: &Trial) -> Check<Vec<Found>> {
    let body = RULES.iter().find(|rule| rule.name == trial.case.rule).map(|rule| &rule.body);
    match (body, &trial.case.device) {
        (Some(Plugin(body)), None) => body(trial),
        (Some(Family(body)), Some(family)) => body(trial, &family.family),
        (Some(Device(body)), Some(device)) => body(&Subject::new(trial, device)?).map(|()| Vec::new()),
        _ => broken!("the suite has no case {:?}", trial.case),
    }
}

/// Runs `work` on this many threads, which start together.
fn at_once<T: Send>(threads: usize, work: impl Fn(usize) -> Check<T> + Sync) -> Check<Vec<T>> {
    let barrier = std::sync::Barrier::new(threads);
    let start = |index| {
        barrier.wait();
        work(index)
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..threads).map(|index| scope.spawn(move || start(index))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}
