//! Reads each type of option from text.

use super::{OptionKind, Policy, PrecisionChoice, Priority};
use infermux_frames::Preprocess;
use infermux_types::{Hint, NamedShapes, Result, bail, error};
use std::ffi::OsStr;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

/// The type of an option that has one value.
pub(super) trait Value: Sized {
    const KIND: OptionKind;
    fn parse(text: &OsStr) -> Result<Self>;
}

/// The type of a field of `CompileOptions`.
pub(super) trait Field {
    const KIND: OptionKind;
    fn read(&mut self, names: &[&str], text: &OsStr) -> Result<()>;
}

fn utf8(text: &OsStr) -> Result<&str> {
    text.to_str().ok_or_else(|| error!(BadConfig, "it is not UTF-8"))
}

fn checked<T: FromStr>(text: &OsStr, wanted: &str, is_valid: impl Fn(&T) -> bool) -> Result<T> {
    utf8(text)?.trim().parse().ok().filter(is_valid).ok_or_else(|| error!(BadConfig, "it takes {wanted}"))
}

/// Makes a type a [`Value`].
macro_rules! value {
    ($type:ty, $kind:expr, |$text:ident| $parse:expr) => {
        impl Value for $type {
            const KIND: OptionKind = $kind;
            fn parse($text: &OsStr) -> Result<Self> {
                $parse
            }
        }
    };
}

value!(Policy, OptionKind::Choice(&["adaptive", "priority", "round-robin"]), |text| utf8(text)?.parse());
value!(Priority, OptionKind::Choice(&["high", "medium", "low"]), |text| utf8(text)?.parse());
value!(PrecisionChoice, OptionKind::Choice(&["full", "auto"]), |text| utf8(text)?.parse());
value!(Hint, OptionKind::Choice(&["throughput", "latency"]), |text| utf8(text)?.parse());
value!(bool, OptionKind::Switch, |text| checked(text, "true or false", |_| true));
value!(f64, OptionKind::Number, |text| checked(text, "a number, 0 or more", |number| *number >= 0.0));
value!(usize, OptionKind::Count, |text| checked(text, "a whole number above 0", |count| *count > 0));
value!(PathBuf, OptionKind::Path, |text| Ok(text.into()));
value!(Duration, OptionKind::Time, |text| {
    let milliseconds: f64 = checked(text, "a time above 0", |time| *time > 0.0)?;
    // Too long a time is as good as for ever.
    Ok(Duration::try_from_secs_f64(milliseconds / 1e3).unwrap_or(Duration::MAX))
});

impl<T: Value> Value for Option<T> {
    const KIND: OptionKind = T::KIND;

    fn parse(text: &OsStr) -> Result<Self> {
        T::parse(text).map(Some)
    }
}

impl<T: Value> Field for T {
    const KIND: OptionKind = <T as Value>::KIND;

    fn read(&mut self, names: &[&str], text: &OsStr) -> Result<()> {
        if !names.is_empty() {
            bail!(BadConfig, "it takes one value, with no name");
        }
        T::parse(text).map(|value| *self = value)
    }
}

/// The two parts of `NAME=REST`, unless the name was given apart.
fn named<'a>(names: &[&'a str], text: &'a OsStr, kind: OptionKind) -> Result<(&'a str, &'a str)> {
    let parts = match names {
        [] => utf8(text)?.split_once('='),
        [name] => Some((*name, utf8(text)?)),
        _ => None,
    };
    parts.ok_or_else(|| error!(BadConfig, "write it as {}", kind.syntax()))
}

impl Field for Vec<PathBuf> {
    const KIND: OptionKind = OptionKind::Paths;

    fn read(&mut self, _: &[&str], text: &OsStr) -> Result<()> {
        self.push(text.into());
        Ok(())
    }
}

impl Field for Vec<String> {
    const KIND: OptionKind = OptionKind::Names;

    fn read(&mut self, names: &[&str], text: &OsStr) -> Result<()> {
        let listed = utf8(text)?.split(',').map(str::trim).filter(|_| names.is_empty());
        self.extend(names.iter().copied().chain(listed).map(String::from));
        Ok(())
    }
}

impl Field for Vec<(String, String, String)> {
    const KIND: OptionKind = OptionKind::Setting;

    fn read(&mut self, names: &[&str], text: &OsStr) -> Result<()> {
        let text = utf8(text)?;
        let split = || {
            let (device, rest) = text.split_once(':')?;
            rest.split_once('=').map(|(key, value)| [device, key, value].map(str::trim))
        };
        let parts = match names {
            [] => split(),
            [device, key] => Some([*device, *key, text]),
            _ => None,
        };
        let parts = parts.ok_or_else(|| error!(BadConfig, "write it as DEVICE:key=value, such as ORT:threads=2"))?;
        self.push(parts.map(String::from).into());
        Ok(())
    }
}

impl Field for Vec<(String, String)> {
    const KIND: OptionKind = OptionKind::Pair;

    fn read(&mut self, names: &[&str], text: &OsStr) -> Result<()> {
        named(names, text, Self::KIND).map(|(name, other)| self.push((name.into(), other.into())))
    }
}

impl Field for Vec<(String, Preprocess)> {
    const KIND: OptionKind = OptionKind::Preprocess;

    fn read(&mut self, names: &[&str], text: &OsStr) -> Result<()> {
        let (input, how) = named(names, text, Self::KIND)?;
        how.parse().map(|how| self.push((input.into(), how)))
    }
}

impl Field for NamedShapes {
    const KIND: OptionKind = OptionKind::Shapes;

    fn read(&mut self, names: &[&str], text: &OsStr) -> Result<()> {
        let text = utf8(text)?;
        match (names, text.parse().map(|Self(shapes)| shapes)) {
            ([], Ok(shapes)) => self.0.extend(shapes),
            ([], Err(why)) => bail!(BadConfig, "{why}"),
            ([input], Ok(mut shapes)) if shapes.len() == 1 => self.0.push(((*input).into(), shapes.remove(0).1)),
            _ => bail!(BadConfig, "input {:?} cannot be fixed to the shape {text}", names.join(" ")),
        }
        Ok(())
    }
}
