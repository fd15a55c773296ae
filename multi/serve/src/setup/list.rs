//! The grammar of device strings.

use crate::NAMES;
use infermux_types::{DeviceName, Error, Result, error};

pub(crate) const MAX_WORKERS: usize = 1024;

#[derive(Debug, PartialEq)]
pub(crate) struct DeviceList {
    /// `GPU` is every GPU in a list, and the first alone.
    pub(crate) is_list: bool,
    pub(crate) items: Vec<Item>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Item {
    pub(crate) name: DeviceName,
    pub(crate) excluded: bool,
    pub(crate) workers: Option<usize>,
}

/// An error that shows `text` with a mark under `part`, which is a slice of it.
fn fault(text: &str, part: &str, problem: impl std::fmt::Display) -> Error {
    let column = text[..part.as_ptr().addr() - text.as_ptr().addr()].chars().count();
    error!(
        BadConfig,
        "bad device string: {problem}\n  {text}\n  {:column$}{}",
        "",
        "^".repeat(part.chars().count().max(1))
    )
}

fn is_multi(word: &str) -> bool {
    NAMES.iter().any(|name| word.trim().eq_ignore_ascii_case(name))
}

impl DeviceList {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let (is_list, list) = match text.split_once(':') {
            None if is_multi(text) => return Ok(Self { is_list: true, items: Vec::new() }),
            None if text.contains(',') => {
                return Err(fault(text, text, format!("a list is written MULTI:{}", text.trim())));
            }
            None => (false, text),
            Some((prefix, list)) if is_multi(prefix) => (true, list),
            Some((prefix, _)) => {
                return Err(fault(text, prefix.trim(), "only MULTI or AUTO can come before the colon"));
            }
        };
        let mut items = Vec::<Item>::new();
        for part in list.split(',').map(str::trim) {
            let item = Item::parse(text, part)?;
            if item.excluded && !is_list {
                return Err(fault(text, part, format!("only a list can leave a device out, as in MULTI:{part}")));
            }
            // `GPU,-GPU.1` is the one way in which two items may speak of the same device.
            let carves =
                |a: &Item, b: &Item| a.excluded && !b.excluded && a.name.index.is_some() && b.name.index.is_none();
            let overlaps = |other: &&Item| other.name.covers(&item.name) || item.name.covers(&other.name);
            if let Some(other) =
                items.iter().filter(overlaps).find(|other| !carves(&item, other) && !carves(other, &item))
            {
                let twice = if item.name.index.is_some() { &item.name } else { &other.name };
                return Err(fault(text, part, format!("{twice} is named twice")));
            }
            items.push(item);
        }
        Ok(Self { is_list, items })
    }
}

impl Item {
    fn parse(text: &str, part: &str) -> Result<Self> {
        let body = part.strip_prefix('-').unwrap_or(part);
        let excluded = body.len() < part.len();
        let (name, count) = body.split_at(body.find('(').unwrap_or(body.len()));
        if name.trim().is_empty() {
            return Err(fault(text, name, "a device name is missing"));
        }
        if is_multi(name) {
            return Err(fault(text, name, format!("{name} starts a list, so it cannot be inside a list")));
        }
        let name = name.parse().map_err(|why| fault(text, name, why))?;
        let digits = count.strip_prefix('(').and_then(|count| count.strip_suffix(')'));
        let workers =
            digits.and_then(|digits| digits.trim().parse().ok()).filter(|count| (1..=MAX_WORKERS).contains(count));
        if !count.is_empty() && (workers.is_none() || excluded) {
            let problem =
                format!("brackets hold a number of workers, from 1 to {MAX_WORKERS}, and cannot follow a -DEVICE");
            return Err(fault(text, count, problem));
        }
        Ok(Self { name, excluded, workers })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn canonical(text: &str) -> String {
        let item = |item: &Item| {
            let workers = item.workers.map(|count| format!("({count})")).unwrap_or_default();
            format!("{}{}{workers}", if item.excluded { "-" } else { "" }, item.name)
        };
        DeviceList::parse(text).unwrap().items.iter().map(item).collect::<Vec<_>>().join(",")
    }

    #[test]
    fn case_spaces_and_dots_are_free() {
        assert_eq!(canonical(" multi : gpu (2) , dla0,DLA.1 "), "GPU(2),DLA.0,DLA.1");
        assert_eq!(canonical("AUTO:GPU,-GPU.1"), "GPU,-GPU.1");
        assert_eq!(canonical("MULTI"), "");
        assert!(!DeviceList::parse("CPU(2)").unwrap().is_list);
    }

    #[test]
    fn an_error_points_at_the_place() {
        for (text, marks) in [
            ("MULTI:", "      ^"),
            ("CPU(x)", "   ^^^"),
            ("CPU(0)", "   ^^^"),
            ("CPU(2", "   ^^"),
            ("-CPU", "^^^^"),
            ("MULTI:CPU,,GPU", "          ^"),
            ("MULTI:CPU, cpu", "           ^^^"),
            ("MULTI:DLA,DLA0", "          ^^^^"),
            ("MULTI:CPU,-CPU", "          ^^^^"),
            ("MULTI:-CPU(2)", "          ^^^"),
            ("MULTI:MULTI", "      ^^^^^"),
            ("HETERO:CPU", "^^^^^^"),
            ("CPU,ORT", "^^^^^^^"),
            ("MULTI:é,x(", "      ^"),
            ("", "^"),
        ] {
            let message = DeviceList::parse(text).unwrap_err().to_string();
            assert!(message.ends_with(&format!("\n  {text}\n  {marks}")), "{message}");
        }
    }
}
