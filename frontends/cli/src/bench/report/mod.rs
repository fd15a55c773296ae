//! One self-contained page. It has no script, and whatever comes from a user's files or flags is escaped.

mod charts;
mod marks;

use super::drive::Tally;
use super::figures::Figures;
use crate::console::device_label;
use infermux::Core;
use marks::escape;
use std::collections::BTreeSet;

const STYLE: &str = include_str!("style.css");

/// One model's part of the page.
pub struct Section<'a> {
    /// In a workload.
    pub name: Option<&'a str>,
    pub figures: &'a Figures,
    pub tally: &'a Tally,
}

fn facts(rows: impl IntoIterator<Item = (String, String)>) -> String {
    let row = |(name, value): (String, String)| format!("<dt>{}</dt><dd>{}</dd>", escape(&name), escape(&value));
    format!("<dl>{}</dl>", rows.into_iter().map(row).collect::<String>())
}

fn section(Section { name, figures, tally }: &Section, seconds: f64) -> String {
    let heading =
        name.map_or(String::new(), |name| format!("<h2>{}</h2><p>{}</p>", escape(name), escape(&figures.model)));
    let summary = super::text::summary(figures).into_iter().map(|row| (row[0].clone(), row[1].clone()));
    let errors = figures.devices.iter().filter(|device| device.errors > 0);
    let errors = errors.map(|device| ("errors".into(), format!("{}: {}", device.name, device.errors)));
    let failure = tally.first_error.iter().map(|why| ("first failure".into(), why.to_string()));
    let summary = facts(summary.chain(errors).chain(failure));
    let advice: String = figures.advice.iter().map(|advice| format!("<li>{}</li>", escape(advice))).collect();
    let (history, own_seconds) = (tally.history.as_ref(), tally.duration.as_secs_f64());
    let has_answers = !tally.latency.is_empty();
    let charts = [
        ("Throughput over time", history.map(|history| charts::over_time(figures, history, own_seconds, seconds))),
        ("Advice", (!advice.is_empty()).then(|| format!("<ul>{advice}</ul>"))),
        ("Latency, on a logarithmic scale", has_answers.then(|| charts::latency(tally))),
        ("Batch sizes", history.filter(|_| has_answers).map(|history| charts::batch_sizes(figures, history))),
        ("Alone and together", has_answers.then(|| charts::alone_and_together(figures, name.is_none()))),
        ("Timeline", has_answers.then(|| charts::timeline(figures, &tally.runs))),
    ];
    let charts = charts.into_iter().filter_map(|(title, chart)| Some(format!("<h3>{title}</h3>\n{}\n", chart?)));
    format!("<section>{heading}{summary}\n{}</section>\n", charts.collect::<String>())
}

fn origin(core: &Core, sections: &[Section]) -> String {
    let words = Vec::from_iter(std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()));
    let command = shell_words::join(["infermux"].into_iter().chain(words.iter().map(String::as_str)));
    let names = BTreeSet::from_iter(sections.iter().flat_map(|it| &it.figures.devices).map(|it| it.name.as_str()));
    let families = BTreeSet::from_iter(names.iter().filter_map(|name| name.split('.').next()));
    let devices = core.devices_of(&Vec::from_iter(families)).unwrap_or_default().into_iter();
    let devices = devices.filter(|device| names.contains(device.name.as_str()));
    let (cores, system) = (std::thread::available_parallelism().map_or(1, usize::from), rustix::system::uname());
    let machine = format!("Linux {} on {}, {cores} cores", system.release().to_string_lossy(), std::env::consts::ARCH);
    let general = [("command", command), ("infermux", env!("CARGO_PKG_VERSION").into()), ("machine", machine)];
    let general = general.into_iter().map(|(name, value)| (name.to_owned(), value));
    facts(general.chain(devices.map(|device| (device_label(&device.name, device.simulated), device.description))))
}

pub fn render(core: &Core, title: &str, sections: &[Section]) -> String {
    let title = escape(title);
    let notice = match sections.iter().any(|section| section.figures.simulated) {
        true => "<p class=notice>Simulated devices: these figures do not come from real hardware.</p>",
        false => "",
    };
    let seconds = sections.iter().map(|section| section.tally.duration.as_secs_f64()).fold(1e-9, f64::max);
    let models: String = sections.iter().map(|each| section(each, seconds)).collect();
    format!(
        "<!doctype html>\n<html lang=en><head><meta charset=utf-8><meta name=viewport content=\"width=device-width, initial-scale=1\">\n\
         <title>infermux bench: {title}</title><style>\n{STYLE}</style></head><body>\n<h1>{title}</h1>{notice}\n{models}\
         <footer><h2>What made this</h2>{}</footer>\n</body></html>\n",
        origin(core, sections),
    )
}
