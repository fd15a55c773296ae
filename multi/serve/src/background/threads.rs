//! The threads of a machine. They are started when there is work, and end soon after it, whatever model it was for.

use super::timer::Timer;
use crate::sync::Idle;
use infermux_runtime::spin::{self, Spinner};
use infermux_types::{Error, Result, error};
use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Engines parse and optimise graphs by recursion.
const STACK_BYTES: usize = 8 << 20;
/// Starting a thread takes some tens of microseconds, which is nothing to work that comes more rarely than this.
const IDLE_LIFE: Duration = Duration::from_secs(1);

thread_local! {
    static NICENESS: Cell<Niceness> = const { Cell::new(Niceness(0)) };
    static MUST_NOT_WAIT: Cell<bool> = const { Cell::new(false) };
}

/// How far a thread gives way to the others on the processor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Niceness(pub(crate) u8);

impl Niceness {
    /// What each step adds to the process's own nice value. The first leaves a thread a tenth of a core that another
    /// wants, which is enough not to starve. The second is the kernel's limit.
    const VALUES: [i32; 3] = [0, 10, 19];

    pub(crate) fn of_this_thread() -> Self {
        NICENESS.get()
    }

    fn value(self) -> i32 {
        Self::VALUES[usize::from(self.0)]
    }
}

/// While it lives, closing a model on this thread must not wait, since this is what it would wait for.
pub(crate) struct MustNotWait(bool);

impl MustNotWait {
    pub(crate) fn begin() -> Self {
        Self(MUST_NOT_WAIT.replace(true))
    }

    pub(crate) fn applies() -> bool {
        MUST_NOT_WAIT.get()
    }
}

impl Drop for MustNotWait {
    fn drop(&mut self) {
        MUST_NOT_WAIT.set(self.0);
    }
}

/// Work that is handed to a pool again and again, so that doing so allocates nothing.
pub(crate) trait Job: Send + Sync {
    fn run(self: Arc<Self>);
    /// Called instead, on whichever thread found that no other could be started.
    fn do_without_thread(self: Arc<Self>, why: Error);
}

#[derive(Clone, Copy)]
pub(crate) enum Pool {
    Workers(Niceness),
    /// These run the application's code, and so never a device's.
    Callbacks,
}

pub(crate) struct Threads {
    pub(crate) timer: Arc<Timer>,
    workers: [Idle<Arc<dyn Job>>; Niceness::VALUES.len()],
    callbacks: Idle<Arc<dyn Job>>,
}

fn start(name: String, niceness: Niceness, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let inherited = Niceness::of_this_thread();
    let thread = std::thread::Builder::new().name(name).stack_size(STACK_BYTES).spawn(move || {
        // On Linux this changes one thread. Where it is forbidden, the priorities are merely equal.
        if niceness > inherited
            && let Err(why) = rustix::process::nice(niceness.value() - inherited.value())
        {
            tracing::debug!("cannot raise a thread's nice value: {why}");
        }
        NICENESS.set(niceness.max(inherited));
        MUST_NOT_WAIT.set(true);
        work();
    });
    thread.map(drop).map_err(|why| error!(Exhausted, "cannot start a thread: {why}"))
}

impl Threads {
    /// The timer's is not left until it is needed: a thread that could not start then would let a hang go unseen.
    pub(crate) fn start() -> Result<Arc<Self>> {
        let timer = Arc::new(Timer::new());
        let kept = timer.clone();
        start("infermux-timer".into(), Niceness::default(), move || kept.keep_time())?;
        Ok(Arc::new(Self { timer, workers: Default::default(), callbacks: Idle::default() }))
    }

    /// Starts a thread for one piece of work.
    pub(crate) fn spawn(
        &self,
        name: String,
        niceness: Niceness,
        work: impl FnOnce() + Send + 'static,
        on_failure: impl FnOnce(Error) + Send + 'static,
    ) {
        let attempt = move || start(name, niceness, work).unwrap_or_else(on_failure);
        if Niceness::of_this_thread() <= niceness {
            return attempt();
        }
        // A new thread inherits its nice value, which cannot be lowered without privilege.
        if let Err(attempt) = self.timer.run_soon(attempt) {
            attempt();
        }
    }

    fn idle(&self, pool: Pool) -> &Idle<Arc<dyn Job>> {
        match pool {
            Pool::Workers(niceness) => &self.workers[usize::from(niceness.0)],
            Pool::Callbacks => &self.callbacks,
        }
    }

    /// Runs a job on an idle thread, or else on a new one.
    #[inline]
    pub(crate) fn run(self: &Arc<Self>, pool: Pool, job: Arc<dyn Job>) {
        if let Err(job) = self.idle(pool).hand_over(job) {
            self.grow(pool, job);
        }
    }

    #[cold]
    fn grow(self: &Arc<Self>, pool: Pool, job: Arc<dyn Job>) {
        let (name, niceness) = match pool {
            Pool::Workers(niceness) => ("infermux-worker", niceness),
            Pool::Callbacks => ("infermux-callback", Niceness::default()),
        };
        let threads = self.clone();
        let mut next = Some(job.clone());
        let serve = move || {
            MUST_NOT_WAIT.set(!matches!(pool, Pool::Callbacks));
            let place = Idle::place();
            let spinner = Spinner::default();
            while let Some(job) = next {
                let began = Instant::now();
                job.run();
                let now = Instant::now();
                let may_spin = matches!(pool, Pool::Workers(_)) && now - began < spin::SHORT;
                next = threads.idle(pool).wait_for_job(&place, now + IDLE_LIFE, may_spin.then_some(&spinner));
            }
        };
        self.spawn(name.into(), niceness, serve, |why| job.do_without_thread(why));
    }

    /// Stops the timer. Later jobs still get a thread, which then ends at once.
    pub(crate) fn close(&self) {
        self.timer.stop();
        self.workers.iter().chain([&self.callbacks]).for_each(Idle::close);
    }
}
