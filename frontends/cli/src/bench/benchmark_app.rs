//! Makes a command line that was written for OpenVINO's `benchmark_app` one of ours.

use crate::console;
use crate::flags::{ModelFlags, names_processor, split_model};
use clap::{Command, CommandFactory};
use std::ffi::OsString;

/// Its other names for flags, mostly from the Python tool.
const NAMES: [(&str, &str); 9] = [
    ("path_to_model", "model"),
    ("target_device", "devices"),
    ("perf_hint", "hint"),
    ("number_iterations", "niter"),
    ("maximum_inference_rate", "max_irate"),
    ("api_type", "api"),
    ("number_infer_requests", "nireq"),
    ("paths_to_input", "input"),
    ("cdir", "cache_dir"),
];

/// The argument, or nothing if it is no flag.
fn as_flag(argument: &OsString) -> &str {
    argument.to_str().filter(|word| word.starts_with('-')).unwrap_or_default()
}

fn name_of(word: &str) -> &str {
    word.trim_start_matches('-').split('=').next().unwrap_or_default()
}

pub fn translate(mut arguments: Vec<OsString>) -> Result<Vec<OsString>, String> {
    let mut root = crate::Cli::command();
    root.build();
    let Some(command) = arguments.iter().skip(1).find_map(|word| root.find_subcommand(word)) else {
        return Ok(arguments);
    };
    if command.get_name() == "bench" {
        arguments = with_our_values(arguments.into_iter().map(renamed).collect());
    }
    accept_one_dash(command, &mut arguments[1..]).map(|()| arguments)
}

fn renamed(argument: OsString) -> OsString {
    let word = as_flag(&argument);
    match NAMES.iter().find(|(theirs, _)| *theirs == name_of(word)) {
        Some((theirs, ours)) => format!("--{ours}{}", &word.trim_start_matches('-')[theirs.len()..]).into(),
        None => argument,
    }
}

/// Whether a flag asks for what happens anyway.
fn is_default(flag: &str, value: &str) -> bool {
    match flag {
        "hint" => value.eq_ignore_ascii_case("none"),
        "niter" | "t" | "time" | "max_irate" | "nireq" | "b" | "batch_size" => value.parse() == Ok(0.0),
        _ => false,
    }
}

/// An item of `-shape` that has open dimensions, with each at its least, and whether only the first is open.
fn least_of_partial(item: &str) -> Option<(String, bool)> {
    let (name, sizes) = item.strip_suffix(']')?.rsplit_once('[')?;
    let is_open = |size: &str| matches!(size.trim(), "?" | "-1") || size.contains("..");
    let least = |size| {
        if is_open(size) {
            str::split(size, "..").next().filter(|least| least.parse().is_ok_and(|n: u32| n > 0)).unwrap_or("1")
        } else {
            size
        }
    };
    let least = format!("{name}[{}]", sizes.split(',').map(least).collect::<Vec<_>>().join(","));
    sizes.split(',').any(is_open).then(|| (least, !sizes.split(',').skip(1).any(is_open)))
}

/// The flags for a `-shape` with open dimensions. Such an input stays dynamic, and its data get the shape.
fn split_shape(value: &str, has_data_shape: bool) -> Option<Vec<OsString>> {
    let (mut fixed, mut of_data, mut is_partial) = (Vec::new(), Vec::new(), false);
    for item in value.split_inclusive("],").map(|item| item.trim_end_matches(',')) {
        let Some((least, is_only_batch)) = least_of_partial(item) else {
            fixed.push(item.to_owned());
            continue;
        };
        is_partial = true;
        if !has_data_shape {
            if !is_only_batch {
                tracing::warn!("-shape {item} is measured at {least}: to measure other sizes, give -data_shape");
            }
            of_data.push(least);
        }
    }
    let flags = [("shape", fixed), ("data_shape", of_data)].into_iter().filter(|(_, items)| !items.is_empty());
    is_partial.then(|| flags.map(|(flag, items)| format!("--{flag}={}", items.join(",")).into()).collect())
}

fn with_our_values(arguments: Vec<OsString>) -> Vec<OsString> {
    let has_data_shape = arguments.iter().any(|it| ["data_shape", "data-shape"].contains(&name_of(as_flag(it))));
    let (mut arguments, mut kept) = (arguments.into_iter().peekable(), Vec::new());
    while let Some(argument) = arguments.next() {
        let word = as_flag(&argument);
        let joined = word.split_once('=').map(|(_, value)| value);
        let value = joined.or_else(|| arguments.peek()?.to_str()).unwrap_or_default();
        let instead = match name_of(word) {
            "shape" => split_shape(value, has_data_shape),
            name => is_default(name, value).then(Vec::new),
        };
        arguments.next_if(|_| instead.is_some() && joined.is_none());
        kept.extend(instead.unwrap_or_else(|| vec![argument]));
    }
    kept
}

/// Turns `-nireq` into `--nireq`. Left alone, it would be read as the short flags `-n -i -r -e -q`.
fn accept_one_dash(command: &Command, arguments: &mut [OsString]) -> Result<(), String> {
    let is_flag = |name: &str| {
        let mut flags = command.get_arguments();
        flags.any(|flag| flag.get_long() == Some(name) || flag.get_all_aliases().is_some_and(|all| all.contains(&name)))
    };
    let mut is_value = false;
    for argument in arguments {
        let word = as_flag(argument);
        let name = name_of(word);
        let is_one_dash_word = !word.starts_with("--") && name.len() > 1;
        // Only a device string may start with a dash.
        if std::mem::replace(&mut is_value, ["-d", "--d", "--devices", "--device"].contains(&word)) || !is_one_dash_word
        {
            continue;
        }
        if is_flag(name) {
            *argument = format!("-{word}").into();
        } else if name.chars().all(|c| c.is_ascii_lowercase() || c == '_') && name.chars().any(|c| c != 'v') {
            let hint = match name {
                "nstreams" => ": use DEVICE(N) or --set DEVICE:workers=N",
                "nthreads" => ": use --set DEVICE:threads=N, which is for each worker",
                "infer_precision" => ": use --set DEVICE:precision=fp16",
                _ => "",
            };
            return Err(format!("infermux {} has no flag -{name}{hint}", command.get_name()));
        }
    }
    Ok(())
}

/// Its `CPU` is our `OPENVINO`, the one engine on the processor that reads its models. In a list, `CPU` covers that already.
pub fn give_ir_to_openvino(flags: &mut ModelFlags) {
    let is_ir = flags.common_path().is_some_and(|path| infermux_types::text::has_extension(path, &["xml"]));
    let has_own_file = flags.models.iter().any(|model| split_model(model).0.is_some_and(names_processor));
    let devices = flags.devices();
    let (name, workers) = devices.split_at(devices.find('(').unwrap_or(devices.len()));
    if is_ir && !has_own_file && names_processor(name) && !workers.contains(',') {
        console::remark("CPU means OPENVINO here, since no other engine reads OpenVINO's IR");
        flags.devices = Some(format!("OPENVINO{workers}"));
    }
}
