//! `run --detect`: the objects in each picture, with their labels.

use crate::{numbers, top};
use infermux::{Completed, Decoder, DetectionFormat, Metadata, Model};
use serde::Serialize;
use std::path::Path;

#[derive(clap::Args)]
pub struct DetectFlags {
    /// Print the objects that a detector finds: yolo (v8 and later), yolov5, yolox, end2end, detr or rtdetr. With -o, also draw them
    #[arg(long, value_name = "FORMAT", conflicts_with = "scores")]
    detect: Option<DetectionFormat>,
    /// Keep only the objects with a higher score
    #[arg(long, value_name = "SHARE", requires = "detect", default_value_t = Decoder::SCORE, value_parser = share)]
    score: f32,
    /// Drop a box that overlaps a better one of its class by more than this
    #[arg(long, value_name = "SHARE", requires = "detect", default_value_t = Decoder::IOU, value_parser = share)]
    iou: f32,
}

fn share(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("it takes a number from 0 to 1")
}

impl DetectFlags {
    /// `None` without `--detect`.
    pub fn detector(&self, labels: Option<&Path>, model_file: Option<&Path>) -> Result<Option<Detector>, String> {
        let Some(format) = self.detect else { return Ok(None) };
        let metadata = model_file.and_then(|path| Metadata::of_file(path).ok());
        let stored = |key: &str| Some(metadata.as_ref()?.custom.iter().find(|entry| entry.0 == key)?.1.as_str());
        let labels = labels.map(top::read_labels).transpose()?.or_else(|| parse_names(stored("names")?));
        let decoder = Decoder::new(format).score(self.score).iou(self.iou);
        Ok(Some(Detector {
            format,
            decoder: labels.as_ref().map_or(decoder, |labels| decoder.labels(labels.len())),
            labels,
            trained_size: stored("imgsz").and_then(|size| serde_json::from_str(size).ok()),
        }))
    }
}

/// Ultralytics stores a model's labels in its metadata, as Python prints a dict: `{0: 'person', 1: "dog's bowl"}`.
fn parse_names(names: &str) -> Option<Vec<String>> {
    let (mut rest, mut labels) = (names.strip_prefix("{0: ")?.strip_suffix('}')?, Vec::new());
    while !rest.is_empty() {
        let (quoted, later) = rest.split_once(&format!(", {}: ", labels.len() + 1)).unwrap_or((rest, ""));
        labels.push(quoted.strip_prefix(['\'', '"'])?.strip_suffix(['\'', '"'])?.to_owned());
        rest = later;
    }
    Some(labels)
}

pub struct Detector {
    format: DetectionFormat,
    decoder: Decoder,
    labels: Option<Vec<String>>,
    /// The height and the width, if the model's file says.
    trained_size: Option<[usize; 2]>,
}

#[derive(Serialize)]
pub struct Object<'a> {
    /// Which picture of an array's batch it is in.
    pub picture: usize,
    pub class: usize,
    pub label: Option<&'a str>,
    pub score: f64,
    /// Left, top, right and bottom.
    #[serde(rename = "box")]
    pub edges: [f64; 4],
}

impl Detector {
    /// How the makers of this format prepare a picture. A detector of open size finds little at a photo's own size.
    pub fn usual_preprocess(&self, model: &Model) -> String {
        let (steps, side) = match self.format {
            DetectionFormat::Yolox => ("letterbox,filter=linear,scale=1,order=bgr", 640),
            DetectionFormat::Detr => ("imagenet,resize=stretch", 800),
            DetectionFormat::RtDetr => ("unit", 640),
            _ => ("letterbox,filter=linear", 640),
        };
        let dims = model.inputs().first().and_then(|input| input.dims()).unwrap_or_default();
        let has_open_sides = dims.iter().rev().take(3).filter(|dim| dim.size().is_none()).count() >= 2;
        let [height, width] = self.trained_size.unwrap_or([side; 2]);
        if has_open_sides { format!("{steps},size={height}x{width}") } else { steps.into() }
    }

    pub fn find(&self, done: &Completed) -> infermux::Result<Vec<Object<'_>>> {
        let mut objects = Vec::new();
        for (picture, found) in done.batch_detections(&self.decoder)?.into_iter().enumerate() {
            objects.extend(found.into_iter().map(|it| Object {
                picture,
                class: it.class,
                label: self.labels.as_ref().map(|labels| &*labels[it.class]),
                score: numbers::rounded(it.score.into()),
                edges: it.edges.map(|edge| numbers::rounded(edge.into())),
            }));
        }
        Ok(objects)
    }
}

impl Object<'_> {
    pub fn name(&self) -> String {
        self.label.map_or_else(|| format!("class {}", self.class), Into::into)
    }

    pub fn line(&self) -> String {
        let [left, top, right, bottom] = self.edges;
        let picture = if self.picture > 0 { format!(" in picture {}", self.picture) } else { String::new() };
        let place = format!("({left:.0}, {top:.0}) to ({right:.0}, {bottom:.0}){picture}");
        format!("{:5.1}%  {}  {place}", self.score * 100.0, self.name())
    }
}
