//! What a front end needs to know of an option.

use super::CompileOptions;
use infermux_types::Result;
use std::ffi::OsStr;

/// The declaration of one of the [`CompileOptions`], for a program that takes them as text.
///
/// ```
/// # use infermux_multi as infermux;
/// # fn main() -> infermux_types::Result<()> {
/// let option = infermux::OptionInfo::find("deadline_ms").expect("there is such an option");
/// let options = option.apply(infermux::CompileOptions::new(), &[], "25".as_ref())?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct OptionInfo {
    /// Its name in C and in a workload file. The command's flag has dashes for its underscores.
    pub key: &'static str,
    /// Its name in Python.
    pub keyword: &'static str,
    /// Its method in Rust, such as `strict(bool)`.
    pub method: &'static str,
    /// What it takes.
    pub kind: OptionKind,
    /// Its default as text, unless that is to be unset.
    pub default: Option<&'static str>,
    /// Whether the command and its workload files offer it.
    pub in_command: bool,
    pub(super) doc: &'static str,
    pub(super) read: fn(&mut CompileOptions, &[&str], &OsStr) -> Result<()>,
}

/// What an option takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OptionKind {
    /// `true` or `false`.
    Switch,
    /// One of these words.
    Choice(&'static [&'static str]),
    /// A number from 0, or `inf`.
    Number,
    /// A whole number above 0.
    Count,
    /// A time above 0, in milliseconds.
    Time,
    /// A path.
    Path,
    /// Any number of paths, one at a time.
    Paths,
    /// Any number of names.
    Names,
    /// A device, a key and a value.
    Setting,
    /// Two names.
    Pair,
    /// Inputs' names, each with a shape.
    Shapes,
    /// An input's name, and how a frame is fitted to it.
    Preprocess,
}

impl OptionKind {
    /// How a value is written, as in a command's help.
    pub fn syntax(self) -> String {
        match self {
            Self::Choice(words) => return words.join("|"),
            Self::Switch => "true|false",
            Self::Number | Self::Count | Self::Time => "N",
            Self::Path => "PATH",
            Self::Paths => "FILE",
            Self::Names => "NAME,NAME",
            Self::Setting => "DEVICE:KEY=VALUE",
            Self::Pair => "NAME=NAME",
            Self::Shapes => "SHAPES",
            Self::Preprocess => "INPUT=HOW",
        }
        .into()
    }
}

impl OptionInfo {
    /// The option with this [`key`](Self::key).
    pub fn find(key: &str) -> Option<&'static Self> {
        Self::ALL.iter().find(|option| option.key == key)
    }

    /// One sentence.
    pub fn help(&self) -> &'static str {
        self.doc.lines().next().unwrap_or_default().trim()
    }

    /// What more there is to say, if anything.
    pub fn details(&self) -> String {
        Vec::from_iter(self.doc.lines().skip(1).flat_map(str::split_whitespace)).join(" ")
    }

    /// Sets this option from text. An option that holds many entries gains one, and any other is replaced.
    ///
    /// An entry starts with names, such as the device and the key in `ORT:threads=2`. They may be given apart from the
    /// rest, in `names`, and may then hold any character. An error says what is wrong, but not in which option.
    pub fn apply(&self, mut options: CompileOptions, names: &[&str], text: &OsStr) -> Result<CompileOptions> {
        (self.read)(&mut options, names, text).map(|()| options)
    }
}
