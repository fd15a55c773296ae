//! `bench --workload`: several models at once, on one `Core`.

use super::args::Args;
use super::drive::{self, Load};
use super::figures::Figures;
use super::subject::{self, Subject};
use super::workload::{self, Part};
use super::{advice, report, save, text};
use crate::numbers::short;
use crate::{Global, Outcome, Stop, console, interrupt};
use serde::Serialize;
use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

/// Paced requests stop coming only when this many are in flight, which every model has leases for.
const PACED_IN_FLIGHT: usize = 64;
/// A paced model that starts less than this share of its requests has not been given the load that was asked for.
const KEPT_PACE: f64 = 0.95;

#[derive(Serialize)]
struct Report<'a> {
    name: &'a str,
    #[serde(flatten)]
    figures: Figures,
}

fn load(part: &Part, subject: &Subject) -> Load {
    let load = subject::load(&part.args, &subject.model);
    let Some(rate) = part.rate else { return load };
    let depth = if part.args.nireq.is_some() { load.depth } else { load.depth.max(PACED_IN_FLIGHT) };
    Load { depth, interval: Some(Duration::from_secs_f64(1.0 / rate)), ..load }
}

fn about(part: &Part, stop: Stop) -> Stop {
    if let Stop::Refused(why) = stop { Stop::Refused(format!("{}: {why}", part.name)) } else { stop }
}

fn missed_pace(part: &Part, figures: &Figures) -> Option<String> {
    let started = (figures.completed + figures.failed + figures.expired) as f64;
    let rate = part.rate.filter(|rate| started + 1.0 < KEPT_PACE * rate * figures.duration_s)?;
    let achieved = short(started / figures.duration_s);
    Some(format!("only {achieved} of {} requests a second were started: the devices did not keep up", short(rate)))
}

pub fn main(global: &Global, defaults: &Args, path: &Path) -> Outcome {
    let parts = workload::read(path, defaults)?;
    parts.iter().try_for_each(|part| part.args.check().map_err(|why| about(part, why.into())))?;
    let core = global.core()?;
    let prepared = parts.iter().map(|part| Subject::prepare(&core, &part.args).map_err(|why| about(part, why)));
    let mut subjects = prepared.collect::<Result<Vec<_>, _>>()?;
    let loads: Vec<_> = parts.iter().zip(&subjects).map(|(part, subject)| load(part, subject)).collect();
    interrupt::wind_down(subjects.iter().map(|subject| &subject.model));

    let tallies = std::thread::scope(|scope| {
        let callers = subjects.iter_mut().zip(&loads).zip(&parts).map(|((subject, load), part)| {
            let call = move || drive::drive(&subject.model, &mut subject.source, load, &console::plain(&part.name));
            std::thread::Builder::new().spawn_scoped(scope, call).map_err(|why| format!("cannot start a thread: {why}"))
        });
        let callers = callers.collect::<Result<Vec<_>, _>>()?;
        callers.into_iter().map(|caller| caller.join().expect("a caller does not panic")).collect::<Result<Vec<_>, _>>()
    })?;

    let conclude = |index: usize| {
        let mut figures = subjects[index].conclude(&loads[index], &tallies[index], &HashMap::new());
        // The other advice takes the model to be alone.
        figures.advice = advice::states(&figures).chain(missed_pace(&parts[index], &figures)).collect();
        Report { name: &parts[index].name, figures }
    };
    let reports: Vec<_> = (0..parts.len()).map(conclude).collect();
    let section = |report: &Report| format!("== {} ==\n{}", console::plain(report.name), text::render(&report.figures));
    console::print(match global.json {
        true => serde_json::json!({ "models": reports }).to_string(),
        false => reports.iter().map(section).collect::<Vec<_>>().join("\n\n"),
    })?;
    let sections = reports.iter().zip(&tallies);
    let sections =
        sections.map(|(Report { name, figures }, tally)| report::Section { name: Some(name), figures, tally });
    let page =
        || report::render(&core, &path.file_name().unwrap_or_default().to_string_lossy(), &Vec::from_iter(sections));
    let is_saved = defaults.report.as_deref().is_none_or(|file| save(file, &page()));
    Ok(is_saved && reports.iter().all(|report| report.figures.went_well()))
}
