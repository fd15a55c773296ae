//! What the dispatcher has others do, since it takes time.

use super::LoadedModel;
use crate::background::{Niceness, Work};
use crate::dispatch::Errand;
use crate::setup;
use infermux_sched::MemberId;
use std::sync::Arc;

impl LoadedModel {
    pub(super) fn start_errand(self: Arc<Self>, errand: Errand) {
        match errand {
            Errand::Compile(member) => self.start_compiling(member, true),
            Errand::Rebuild(member) => self.start_rebuild(member),
            Errand::Remember(member) => {
                let Some(result) = self.queue.result_of_race(member) else { return };
                let this = self.clone();
                let remember = move || setup::remember(&this.described().members, &this.described().options, result);
                self.spawn("infermux-cache".into(), Niceness::default(), Work::Sure, remember, drop);
            }
            Errand::TellDifference { member, is_left_out } => self.tell_difference(member, is_left_out),
        }
    }

    fn tell_difference(&self, id: MemberId, is_left_out: bool) {
        let model = self.described();
        let member = &model.members[id];
        let what = format!("on {}, {}", model.interface().name, self.queue.describe_difference(id));
        let label = member.label.clone();
        // Plain `MULTI` tries every engine, and one that does not suit the model is no news.
        let is_news = member.named || model.options.tolerance.is_some();
        // The application's logger must not run on a device's thread.
        self.queue.outlets.events.in_order.call(move || match is_left_out {
            true if is_news => tracing::warn!("{label} is left out: {what}"),
            true => tracing::info!("{label} is left out: {what}"),
            false => tracing::warn!("{label} may be wrong: {what}. Set a tolerance to leave it out"),
        });
    }
}
