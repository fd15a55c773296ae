//! What `tune` has found, as plain data and as a table.

use infermux_types::Precision;
use std::fmt;

/// What was tried, and what was chosen. It prints as a table.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Tuning {
    /// The devices of the list as they were given, and then each other version of the model.
    pub trials: Vec<Trial>,
}

/// One version of the model on one device, with its best settings.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trial {
    /// Such as `ORT`.
    pub device: String,
    /// Whether that is simulated.
    pub simulated: bool,
    /// The name of its file, and what was done to that.
    pub source: String,
    /// `None` if the device does not say.
    pub precision: Option<Precision>,
    /// Requests a second, if it was timed.
    pub rate: Option<f64>,
    /// By what share of their size its outputs differed from the first device's, at most.
    pub difference: Option<f64>,
    /// Whether it serves.
    pub chosen: bool,
    /// Why it does not, or else `chosen`.
    pub outcome: String,
}

/// How far tuning has got.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TuningProgress {
    /// How many versions have been tried.
    pub done: usize,
    /// How many there are.
    pub total: usize,
    /// What is being done.
    pub step: String,
}

impl Trial {
    fn cells(&self) -> [String; 6] {
        let rate = |rate: f64| format!("{rate:.digits$}", digits = usize::from(rate < 100.0));
        let difference =
            |share: f64| if share < 1e-3 && share > 0.0 { format!("{share:.0e}") } else { format!("{share:.3}") };
        let cells = [
            Some(format!("{}{}", self.device, if self.simulated { " (simulated)" } else { "" })),
            Some(self.source.clone()),
            self.precision.map(|precision| precision.to_string()),
            self.rate.map(rate),
            self.difference.map(difference),
            Some(self.outcome.clone()),
        ];
        // A file's name or an engine's message must not steer the terminal, or break the row.
        cells.map(|cell| cell.map_or("-".into(), |text| text.replace(char::is_control, " ")))
    }
}

impl fmt::Display for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let headings = ["device", "model", "precision", "per second", "difference", "outcome"].map(String::from);
        let rows = Vec::from_iter([headings].into_iter().chain(self.trials.iter().map(Trial::cells)));
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let line = |[cells @ .., outcome]: &[String; 6]| {
            let padded = cells.iter().enumerate().map(|(column, cell)| format!("{cell:0$}  ", width(column)));
            String::from_iter(padded) + outcome
        };
        f.write_str(&Vec::from_iter(rows.iter().map(line)).join("\n"))
    }
}
