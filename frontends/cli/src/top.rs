//! `--labels`: the five likeliest classes.

use crate::{files, numbers};
use infermux::{Completed, DType, Model, Quantization};
use serde::Serialize;
use std::io::Read;
use std::path::Path;
use std::sync::Once;

const MAX_BYTES: u64 = 64 << 20;

pub struct Labels {
    names: Vec<String>,
    output: usize,
    /// What the output stands for, if it is quantised.
    quantization: Option<Quantization>,
    scores: Option<Scores>,
    /// An assumption is told once.
    told: Once,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Scores {
    /// A softmax makes them probabilities
    Logits,
    /// They are printed as they are
    Probabilities,
}

#[derive(Serialize)]
pub struct Class<'a> {
    pub index: usize,
    pub label: &'a str,
    pub score: f64,
}

fn read_lines(path: &Path) -> Result<Vec<String>, String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|why| why.to_string())?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err("it is larger than the limit of 64 MiB".into());
    }
    let text = infermux_types::text::decode(&bytes).replace("\r\n", "\n");
    Ok(text.trim_end().split_terminator(['\n', '\r']).map(|line| line.trim().to_owned()).collect())
}

/// One on each line.
pub fn read_labels(path: &Path) -> Result<Vec<String>, String> {
    read_lines(path).map_err(|why| format!("cannot read the labels {}: {why}", path.display()))
}

impl Labels {
    /// They belong to the first output that has a score for each.
    pub fn load(path: &Path, model: &Model, kind: Option<Scores>) -> Result<Self, String> {
        let names = read_labels(path)?;
        let scores = |index: usize| {
            model.outputs()[index].dims().map(|dims| dims.iter().filter_map(|dim| dim.size()).product::<usize>())
        };
        let outputs = || 0..model.outputs().len();
        let output = outputs().find(|&index| scores(index) == Some(names.len())).or_else(|| {
            // A classifier gives its label before its scores.
            let dynamic = outputs().filter(|&index| model.outputs()[index].shape().is_none());
            let dtype = |index: usize| model.outputs()[index].dtype();
            dynamic.min_by_key(|&index| !dtype(index).is_float() && dtype(index) != DType::Nested)
        });
        let specs: Vec<_> = model.outputs().iter().map(|spec| format!("{:?} is {spec}", spec.name())).collect();
        let mismatch = format!(
            "{} has {} labels, but no output has that many scores: {}",
            path.display(),
            names.len(),
            specs.join(", ")
        );
        let output = output.ok_or(mismatch)?;
        Ok(Self { names, output, quantization: model.output_quantization(output), scores: kind, told: Once::new() })
    }

    /// Scores that add up to 1 are probabilities, and so are those of a sigmoid, or of a softmax whose tail was rounded off.
    fn guess(&self, scores: &[f64], are_reals: bool) -> Scores {
        let are_shares = scores.iter().all(|score| (0.0..=1.001).contains(score));
        let assumed = match are_shares {
            true if (scores.iter().sum::<f64>() - 1.0).abs() >= 0.01 => {
                "the scores lie from 0 to 1 but do not add up to 1; they are treated as probabilities: give --scores logits if they are not"
            }
            false if !are_reals => {
                "the scores are integers; they are treated as logits: give --scores probabilities to see them as they are"
            }
            _ => "",
        };
        if !assumed.is_empty() {
            self.told.call_once(|| tracing::warn!("{assumed}"));
        }
        if are_shares { Scores::Probabilities } else { Scores::Logits }
    }

    pub fn top(&self, done: &Completed) -> Result<Vec<Class<'_>>, String> {
        let tensor = done.output_tensor(self.output).map_err(|why| why.to_string())?;
        // A map of classes has its scores last.
        let parts = files::parts("", tensor).unwrap_or_default();
        let tensor = parts.last().map_or(tensor, |(_, values)| values);
        let Quantization { scale, zero_point } =
            self.quantization.unwrap_or(Quantization { scale: 1.0, zero_point: 0 });
        let real = |level| (level - f64::from(zero_point)) * f64::from(scale);
        let scores: Vec<_> = numbers::floats(tensor).map(real).collect();
        let are_reals = tensor.dtype().is_float() || self.quantization.is_some();
        let kind = self.scores.unwrap_or_else(|| self.guess(&scores, are_reals));
        let scores = if kind == Scores::Logits { softmax(scores) } else { scores };
        if scores.len() != self.names.len() {
            return Err(format!(
                "there are {} labels, but the output has shape {:?}",
                self.names.len(),
                tensor.shape()
            ));
        }
        if scores.iter().any(|score| score.is_nan()) {
            return Err("the scores are not all numbers, so they have no top five".into());
        }
        let mut order: Vec<_> = (0..scores.len()).collect();
        order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
        Ok(order
            .into_iter()
            .take(5)
            .map(|index| Class { index, label: &self.names[index], score: numbers::rounded(scores[index]) })
            .collect())
    }
}

fn softmax(scores: Vec<f64>) -> Vec<f64> {
    let highest = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let total: f64 = scores.iter().map(|score| (score - highest).exp()).sum();
    scores.into_iter().map(|score| (score - highest).exp() / total).collect()
}
