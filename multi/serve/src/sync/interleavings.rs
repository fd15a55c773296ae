//! The hand-offs under loom. Its waits never time out, so a deadline here is either past or far away.

use super::{Completion, Idle, Joinable, Next, Permits, Signal, WorkQueue};
use loom::sync::Arc;
use loom::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use loom::thread;
use std::future::poll_fn;
use std::task::Poll;
use std::time::{Duration, Instant};

/// With three threads or more, only the interleavings with at most three pre-emptions.
fn bounded(test: impl Fn() + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(test);
}

/// Counts its own drop.
struct Answer(Arc<AtomicUsize>);

impl Drop for Answer {
    fn drop(&mut self) {
        self.0.fetch_add(1, SeqCst);
    }
}

/// Races a device's completion against `take`, and checks that the answer ends exactly once.
fn race(take: fn(&Completion<Answer>, Arc<AtomicUsize>), expected_calls: usize) {
    loom::model(move || {
        let completion = Arc::new(Completion::default());
        let drops = Arc::new(AtomicUsize::new(0));
        let calls = Arc::new(AtomicUsize::new(0));
        let theirs = completion.clone();
        let answer = Answer(drops.clone());
        let device = thread::spawn(move || theirs.complete(answer).map(|(callback, answer)| callback(answer)));
        take(&completion, calls.clone());
        device.join().unwrap();
        assert_eq!((drops.load(SeqCst), calls.load(SeqCst)), (1, expected_calls));
    });
}

#[test]
fn a_waiting_thread_is_woken() {
    race(|completion, _| drop(completion.wait()), 0);
}

#[test]
fn a_waiting_task_is_woken() {
    race(
        |completion, _| {
            drop(loom::future::block_on(poll_fn(|cx| completion.poll(cx.waker()).map_or(Poll::Pending, Poll::Ready))))
        },
        0,
    );
}

#[test]
fn a_callback_runs_once() {
    let take = |completion: &Completion<Answer>, calls: Arc<AtomicUsize>| {
        if let Some((callback, answer)) = completion.call_back(Box::new(move |_| _ = calls.fetch_add(1, SeqCst))) {
            callback(answer);
        }
    };
    race(take, 1);
}

#[test]
fn a_detached_answer_is_dropped() {
    race(|completion, _| completion.detach(), 0);
}

fn hold_briefly(permits: &Permits, holders: &AtomicUsize) {
    if let Err(turn) = permits.acquire() {
        turn.granted.wait();
        turn.claim();
    }
    assert_eq!(holders.fetch_add(1, SeqCst), 0);
    holders.fetch_sub(1, SeqCst);
    permits.release();
}

#[test]
fn a_permit_has_one_holder_and_survives_a_waiter_that_gives_up() {
    bounded(|| {
        let shared = Arc::new((Permits::new(1), AtomicUsize::new(0)));
        let patient = shared.clone();
        let impatient = shared.clone();
        let patient = thread::spawn(move || hold_briefly(&patient.0, &patient.1));
        let impatient = thread::spawn(move || {
            if impatient.0.acquire().is_ok() {
                impatient.0.release();
            }
        });
        hold_briefly(&shared.0, &shared.1);
        patient.join().unwrap();
        impatient.join().unwrap();
        assert!(shared.0.acquire().is_ok());
        assert!(shared.0.acquire().is_err());
    });
}

/// A work queue whose threads count what they do.
struct Workshop {
    queue: WorkQueue<Answer>,
    done: AtomicUsize,
    seats: usize,
    at_work: AtomicUsize,
    released: AtomicUsize,
}

impl Workshop {
    fn new(seats: usize) -> Arc<Self> {
        let zero = || AtomicUsize::new(0);
        Arc::new(Self { queue: WorkQueue::new(seats), done: zero(), seats, at_work: zero(), released: zero() })
    }

    /// What the started thread would do. Those that it starts in turn are real ones.
    fn serve(this: &Arc<Self>, leaves_early: bool) {
        let mut helpers = Vec::new();
        let mut start = |is_needed: bool| {
            let this = this.clone();
            helpers.extend(is_needed.then(|| thread::spawn(move || Self::serve(&this, false))));
        };
        let mut seat = this.queue.enter();
        loop {
            seat = match this.queue.next(seat, |items| drop(items.pop_front())) {
                Next::Work { seat, start_thread } => {
                    start(start_thread);
                    assert!(this.at_work.fetch_add(1, SeqCst) < this.seats);
                    this.done.fetch_add(1, SeqCst);
                    this.at_work.fetch_sub(1, SeqCst);
                    seat
                }
                Next::Rest => break,
                Next::Closed => {
                    this.released.fetch_add(1, SeqCst);
                    break;
                }
            };
            if leaves_early {
                break start(this.queue.leave(seat));
            }
        }
        helpers.into_iter().for_each(|helper| helper.join().unwrap());
    }

    fn post(this: &Arc<Self>, drops: &Arc<AtomicUsize>, leaves_early: bool) {
        if this.queue.push(Answer(drops.clone())) {
            Self::serve(this, leaves_early);
        }
    }
}

#[test]
fn work_that_comes_as_a_thread_rests_or_leaves_is_still_done() {
    for (seats, leaves_early) in [(1, false), (1, true), (2, false)] {
        bounded(move || {
            let workshop = Workshop::new(seats);
            let drops = Arc::new(AtomicUsize::new(0));
            let theirs = (workshop.clone(), drops.clone());
            let other = thread::spawn(move || Workshop::post(&theirs.0, &theirs.1, leaves_early));
            Workshop::post(&workshop, &drops, false);
            other.join().unwrap();
            assert!(workshop.done.load(SeqCst) == 2 && workshop.queue.is_at_rest());
        });
    }
}

#[test]
fn closing_a_work_queue_drops_its_work_and_releases_its_seat_once() {
    bounded(|| {
        let workshop = Workshop::new(1);
        let drops = Arc::new(AtomicUsize::new(0));
        let theirs = (workshop.clone(), drops.clone());
        let other = thread::spawn(move || Workshop::post(&theirs.0, &theirs.1, false));
        if workshop.queue.close() {
            Workshop::serve(&workshop, false);
        }
        other.join().unwrap();
        assert_eq!(workshop.released.load(SeqCst), 1);
        assert_eq!(drops.load(SeqCst), 1);
    });
}

#[test]
fn a_job_for_a_thread_that_is_about_to_end_is_taken_or_comes_back() {
    for patience in [Duration::ZERO, Duration::from_secs(3600)] {
        loom::model(move || {
            let idle = Arc::new(Idle::default());
            let theirs = idle.clone();
            let waiter = thread::spawn(move || theirs.wait_for_job(&Idle::place(), Instant::now() + patience, None));
            let returned = idle.hand_over(7).err();
            idle.close();
            assert_eq!(waiter.join().unwrap().xor(returned), Some(7));
        });
    }
}

#[test]
fn a_signal_is_not_missed_between_the_look_and_the_wait() {
    loom::model(|| {
        let shared = Arc::new((Signal::default(), loom::sync::Mutex::new(false)));
        let theirs = shared.clone();
        let raiser = thread::spawn(move || {
            *theirs.1.lock().unwrap() = true;
            theirs.0.raise();
        });
        assert!(shared.0.wait_until(None, || *shared.1.lock().unwrap()));
        raiser.join().unwrap();
    });
}

#[test]
fn joining_two_locks_loses_nothing_that_is_done_under_either() {
    bounded(|| {
        let locks = [Joinable::new(0), Joinable::new(0)];
        let users = locks.clone().map(|lock| thread::spawn(move || *lock.lock() += 1));
        locks[0].join(&locks[1], |ours, theirs| *ours += theirs);
        users.into_iter().for_each(|user| user.join().unwrap());
        assert_eq!(locks.each_ref().map(|lock| *lock.lock()), [2, 2]);
    });
}
