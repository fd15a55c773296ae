use crate::{Error, bail};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::str::FromStr;

/// A device such as `DLA.1`, or, with no index, a whole family.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DeviceName {
    /// In capitals.
    pub family: String,
    /// `None` for a family, and for a device that has no index, as `ORT` has none.
    pub index: Option<u32>,
}

impl DeviceName {
    /// The name of the CPU. Its engines have names of their own.
    pub const PROCESSOR: &str = "CPU";

    /// Whether `text` may name a family. It ends in a letter so that `DLA0` has one reading.
    pub fn is_family(text: &str) -> bool {
        let letter = |c: char| c.is_ascii_uppercase();
        text.starts_with(letter)
            && text.ends_with(letter)
            && text.chars().all(|c| letter(c) || c.is_ascii_digit() || c == '_')
    }

    /// Whether this is `CPU`, which stands for the CPU's engines.
    pub fn is_processor(&self) -> bool {
        self.family == Self::PROCESSOR && self.index.is_none_or(|index| index == 0)
    }

    /// Whether this is `device`, or its family.
    pub fn covers(&self, device: &Self) -> bool {
        self.family == device.family && self.index.is_none_or(|index| device.index.unwrap_or(0) == index)
    }
}

impl FromStr for DeviceName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let upper = text.trim().to_ascii_uppercase();
        let (mut family, digits) = upper.split_at(upper.trim_end_matches(|c: char| c.is_ascii_digit()).len());
        if !digits.is_empty() {
            family = family.strip_suffix('.').unwrap_or(family);
        }
        let index = digits.parse().ok();
        if !Self::is_family(family) || index.is_none() != digits.is_empty() {
            bail!(BadConfig, "{text:?} is not a device name such as CPU, GPU or DLA.1");
        }
        Ok(Self { family: family.into(), index })
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.index {
            Some(index) => f.pad(&format!("{}.{index}", self.family)),
            None => f.pad(&self.family),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_dotted_form() {
        for text in ["DLA0", "DLA.0", "dla0", " Dla.00 "] {
            assert_eq!(text.parse::<DeviceName>().unwrap().to_string(), "DLA.0");
        }
        for text in ["", "0", "DLA.", "DLA..0", "DLA.x", "DLA 0", "DLA.99999999999", "GPÜ"] {
            assert!(text.parse::<DeviceName>().is_err(), "{text}");
        }
    }
}
