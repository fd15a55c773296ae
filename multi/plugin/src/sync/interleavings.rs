//! Every interleaving of the pool and completion paths, under loom.

use super::{Completion, Permits};
use loom::sync::Arc;
use loom::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use loom::thread;
use std::future::poll_fn;
use std::task::Poll;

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
        let (completion, drops, calls) =
            (Arc::new(Completion::default()), Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
        let (theirs, answer) = (completion.clone(), Answer(drops.clone()));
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
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(|| {
        let shared = Arc::new((Permits::new(1), AtomicUsize::new(0)));
        let (patient, impatient) = (shared.clone(), shared.clone());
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
