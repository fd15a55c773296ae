//! What the dispatcher has others do, since it takes time.

use super::LoadedModel;
use crate::background::{Niceness, Work};
use crate::dispatch::Errand;
use crate::setup;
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
            Errand::Consult(check, against) => self.start_consulting(check, against),
        }
    }
}
