//! What the figures mean, in plain words.

use super::args::{Api, Args, Memory};
use super::figures::{Device, Figures};
use crate::numbers::{bytes, short};
use infermux::Policy;

/// Why each device that is not active is not.
pub fn states(figures: &Figures) -> impl Iterator<Item = String> {
    figures.devices.iter().filter_map(|device| {
        let state = if device.state == "idle" { "left idle" } else { device.state };
        Some(format!("{} is {state}: {}", device.name, device.reason.as_ref()?))
    })
}

/// `enough_depth` is the number of requests in flight that keeps every device fed.
pub fn advise(args: &Args, figures: &Figures, enough_depth: usize) -> Vec<String> {
    let workers = figures
        .devices
        .iter()
        .filter(|device| device.batch_size.is_none())
        .filter_map(|device| surplus_workers(figures, device));
    let general =
        [hurtful_company(args, figures), too_few_in_flight(args, figures, enough_depth), copies(args, figures)];
    states(figures).chain(general.into_iter().flatten()).chain(workers).collect()
}

fn hurtful_company(args: &Args, figures: &Figures) -> Option<String> {
    // Without --solo, one request at a time is the least that a device does alone.
    let at_least = || {
        figures
            .devices
            .iter()
            .filter_map(|device| Some((device, 1e3 / device.single_ms?)))
            .max_by(|a, b| a.1.total_cmp(&b.1))
    };
    let is_adaptive = args.model.options.get::<Policy>("policy").unwrap_or_default() == Policy::Adaptive;
    let is_comparable = !is_adaptive && args.max_irate.is_none() && figures.latency_ms.median > 1.0;
    let (best, alone) = figures.best_alone().or_else(|| at_least().filter(|_| is_comparable))?;
    let others = figures.devices.iter().filter(|device| device.name != best.name && device.state == "active");
    let others: Vec<_> = others.map(|device| device.name.as_str()).collect();
    let remedy = if is_adaptive { "" } else { ", or use the adaptive policy" };
    (figures.throughput_fps < 0.93 * alone && !others.is_empty() && figures.retried == 0).then(|| {
        let (together, alone, others) = (short(figures.throughput_fps), short(alone), others.join(" and "));
        format!(
            "{} alone gives {alone} per second, but {together} with {others}: leave the others out{remedy}",
            best.name
        )
    })
}

fn too_few_in_flight(args: &Args, figures: &Figures, enough_depth: usize) -> Option<String> {
    let could_help = |device: &&Device| {
        let stands_by = device.standing.race.as_ref().is_some_and(|race| race != "won");
        device.state == "active"
            || device.state == "idle"
                && !stands_by
                && device.reason.as_ref().is_none_or(|why| !why.contains("throughput"))
    };
    let starved: Vec<_> = figures
        .devices
        .iter()
        .filter(could_help)
        .filter(|device| device.busy < 0.85)
        .map(|device| device.name.as_str())
        .collect();
    // By Little's law. If the requests spent their time with the application, more of them would not help.
    let in_flight = figures.throughput_fps * figures.latency_ms.median / 1e3;
    let is_limit = figures.nireq < enough_depth && (figures.nireq == 1 || in_flight > 0.3 * figures.nireq as f64);
    (is_limit && args.max_irate.is_none() && !starved.is_empty()).then(|| {
        let (count, api) = (figures.nireq, if args.api == Api::Sync { "-api async " } else { "" });
        format!(
            "too few requests in flight ({count}) to keep {} busy: for more throughput, try {api}-nireq {enough_depth}",
            starved.join(" and ")
        )
    })
}

fn surplus_workers(figures: &Figures, device: &Device) -> Option<String> {
    // By Little's law: how many workers were taken, and how many requests' worth of work went on at once.
    let (single, rate) = (device.single_ms?, figures.rate_of(device) / 1e3);
    let (taken, at_once) = (rate * device.run_ms, rate * single);
    let enough = at_once.round().max(1.0) + 1.0;
    (taken > enough + 0.5 && device.run_ms > 1.5 * single && single > 0.1).then(|| {
        let (name, workers, run, single) = (&device.name, device.workers, short(device.run_ms), short(single));
        format!("{name}'s {workers} workers only add latency: a request spends {run} ms there, against {single} ms alone. Try {name}({enough})")
    })
}

fn copies(args: &Args, figures: &Figures) -> Option<String> {
    let each = bytes(figures.copied_bytes as f64 / figures.completed.max(1) as f64);
    (figures.copied_bytes > 0 && args.memory == Memory::Own).then(|| {
        format!(
            "{each} were copied for each request; to write inputs straight into a device's memory, try --memory lent"
        )
    })
}
