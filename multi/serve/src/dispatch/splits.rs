//! A request that runs in parts: it ends when the last is answered, or when the first fails.

use super::effects::Deferred;
use super::records::{Entry, ModelRecord, PartRecord, Parts, Split};
use crate::batching::{self, Part};
use crate::buffers::{Outputs, PartAnswers};
use infermux_sched::{self as sched, CandidateSet, Event, ModelId, RequestId, Rows};
use std::collections::VecDeque;

/// Events that come of carrying out actions. They are stepped before the lock is released.
pub(super) type FollowUps = VecDeque<(ModelId, Event)>;

/// One model's record, and what is needed to decide on parts.
pub(super) struct Splitter<'a> {
    pub(super) record: &'a mut ModelRecord,
    pub(super) schedule: &'a sched::Model,
    pub(super) model: ModelId,
    pub(super) follow_ups: &'a mut FollowUps,
    pub(super) effects: &'a mut Vec<Deferred>,
}

impl Splitter<'_> {
    /// Submits a request in parts, and returns true, if that is safe and worth it. One that every device has refused
    /// `must` be split. Its parts are then checked as they run, and have several rows so that they can be.
    pub(super) fn split(&mut self, id: RequestId, whole: sched::Request, must: bool) -> bool {
        let Some(Rows { count: count @ 2.., shape }) = whole.rows else { return false };
        let Some(each) = self.schedule.rows_for_each_part(&whole, must) else { return false };
        let each = match self.is_checked(id) {
            true => each,
            false if must && count > 2 => each.max(2),
            false => return false,
        };
        let inputs = self.record.request(id).submission.lease.inputs().clone();
        let count = count as usize;
        let mut ids = Vec::new();
        for first in (0..count).step_by(each as usize) {
            let rows = first..count.min(first + each as usize);
            let request = sched::Request {
                // Its rows are copied wherever it runs.
                home: None,
                allowed: whole.allowed & self.schedule.row_joiners(),
                size: whole.size / count as u64 * rows.len() as u64,
                rows: Some(Rows { count: rows.len() as u32, shape }),
                has_more_parts: rows.end < count,
                ..whole
            };
            let part = PartRecord { part: Part { id, inputs: inputs.clone(), rows }, attempts: 0 };
            ids.push(self.record.entries.insert(Entry::Part(part)));
            self.follow_ups.push_back((self.model, Event::Submit { id: ids[ids.len() - 1], request }));
        }
        self.record.request(id).split = Split::Now(Box::new(Parts { ids, answers: Vec::new() }));
        true
    }

    /// Whether rows like a request's have been shown to be independent.
    fn is_checked(&self, id: RequestId) -> bool {
        let Entry::Request(request) = &self.record.entries[id] else { unreachable!("it is only a part") };
        self.record.outlets.context.independence.allows_splitting(&request.variety)
    }

    /// Tries a request that was too large for every device again, in parts.
    pub(super) fn split_refused(&mut self, id: RequestId) -> bool {
        let context = self.record.outlets.context.clone();
        let request = self.record.request(id);
        let whole = request.describe(&context);
        matches!(request.split, Split::Never) && self.split(id, whole, true)
    }

    /// The request that an id is of, unless that has ended.
    pub(super) fn whole_of(&self, id: RequestId) -> Option<RequestId> {
        let Entry::Part(PartRecord { part, .. }) = &self.record.entries[id] else { return Some(id) };
        let Some(Entry::Request(whole)) = self.record.entries.get(part.id) else { return None };
        matches!(whole.split, Split::Now(_)).then_some(part.id)
    }

    /// For an id that has failed: the request that fails with it. Its other parts are cancelled.
    pub(super) fn give_up(&mut self, id: RequestId) -> Option<RequestId> {
        let whole = self.whole_of(id);
        if whole == Some(id) {
            return whole;
        }
        self.record.remove(id);
        if let Split::Now(parts) = std::mem::replace(&mut self.record.request(whole?).split, Split::Earlier) {
            self.follow_ups.extend(parts.ids.iter().map(|&id| (self.model, Event::Cancel { id })));
            self.discard(parts.answers.into_iter().map(|(_, answer)| answer).collect());
        }
        whole
    }

    fn discard(&mut self, answers: PartAnswers) {
        self.effects.push(Deferred::Discard { outlets: self.record.outlets.clone(), answers });
    }

    /// Submits a request again, whole, whose parts have turned out not to give its answer.
    pub(super) fn run_whole(&mut self, id: RequestId) {
        let context = self.record.outlets.context.clone();
        let record = self.record.request(id);
        record.split = Split::Earlier;
        record.attempts = 0;
        let request = record.describe(&context);
        self.follow_ups.push_back((self.model, Event::Submit { id, request }));
    }

    /// Keeps a part's answer. After the last, returns the request and all of them, in order.
    pub(super) fn collect(&mut self, id: RequestId, answer: Box<Outputs>) -> Option<(RequestId, PartAnswers)> {
        let whole = self.whole_of(id);
        let Entry::Part(PartRecord { part, .. }) = self.record.remove(id) else { unreachable!("it is a part") };
        let Some(Split::Now(parts)) = whole.map(|whole| &mut self.record.request(whole).split) else {
            self.discard([answer].into());
            return None;
        };
        parts.answers.push((part.rows.start, answer));
        if parts.answers.len() < parts.ids.len() {
            return None;
        }
        parts.answers.sort_by_key(|(first_row, _)| *first_row);
        let answers = PartAnswers::from_iter(parts.answers.drain(..).map(|(_, answer)| answer));
        if !batching::can_assemble(&answers) && self.record.outlets.context.independence.refute() {
            let why = "its output shapes depend on which rows are in the batch";
            self.effects.push(Deferred::WarnUnbatched { outlets: self.record.outlets.clone(), why });
        }
        if !self.is_checked(part.id) {
            self.discard(answers);
            self.run_whole(part.id);
            return None;
        }
        Some((part.id, answers))
    }
}

/// What is said of a split request, with no tensors yet. It is credited to the candidate that made most of it.
pub(super) fn summarise(answers: &[Box<Outputs>]) -> Box<Outputs> {
    let made_by: CandidateSet = answers.iter().map(|answer| answer.run.candidate).collect();
    let of = |candidate| answers.iter().filter(move |answer| answer.run.candidate == candidate);
    let chief =
        made_by.iter().max_by_key(|&candidate| of(candidate).count()).and_then(|candidate| of(candidate).next());
    let chief = chief.expect("it has parts");
    let bytes = |answer: &Outputs| answer.each.iter().map(|output| output.tensor().bytes().len() as u64).sum::<u64>();
    let mut whole = Box::<Outputs>::default();
    whole.each.resize_with(chief.each.len(), Default::default);
    whole.run = chief.run;
    whole.worker = chief.worker;
    whole.made_by = made_by;
    whole.began = answers.iter().map(|answer| answer.began).min().unwrap_or_default();
    whole.batch = answers.iter().map(|answer| answer.batch).max().unwrap_or_default();
    whole.copied_bytes = answers.iter().map(|answer| answer.copied_bytes + bytes(answer)).sum();
    whole
}
