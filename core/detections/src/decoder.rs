//! The options of decoding, and the order of its steps.

use crate::detection::{Detection, Size};
use crate::output::DetectorOutput;
use crate::{detr, end2end, nms, yolo};
use infermux_types::{Error, Result, bail, error, text};
use std::fmt;
use std::str::FromStr;

/// How a detector lays out its boxes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DetectionFormat {
    /// YOLOv8 and later: `[batch, 4 + classes, boxes]`.
    Yolo,
    /// YOLOv5 and v7: `[batch, boxes, 5 + classes]`.
    Yolov5,
    /// YOLOX: the same shape, with each box relative to its cell of a grid.
    Yolox,
    /// `[batch, boxes, 6]`, with NMS already done: left, top, right, bottom, score and class.
    End2End,
    /// Logits of `[batch, queries, classes + 1]`, the last for "nothing", and boxes of `[batch, queries, 4]`.
    Detr,
    /// RT-DETR and the like: the same with no class for "nothing", or the one output that Ultralytics exports.
    RtDetr,
}

/// In the order in which they are suggested.
const FORMATS: [(DetectionFormat, &str); 6] = [
    (DetectionFormat::Detr, "detr"),
    (DetectionFormat::Yolo, "yolo"),
    (DetectionFormat::End2End, "end2end"),
    (DetectionFormat::RtDetr, "rtdetr"),
    (DetectionFormat::Yolox, "yolox"),
    (DetectionFormat::Yolov5, "yolov5"),
];

impl FromStr for DetectionFormat {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found = FORMATS.iter().find(|(_, name)| name.eq_ignore_ascii_case(text)).map(|(format, _)| *format);
        found.ok_or_else(|| {
            error!(
                BadConfig,
                "there is no format {text:?}: choose yolo (v8 and later), yolov5, yolox, end2end, detr or rtdetr"
            )
        })
    }
}

impl fmt::Display for DetectionFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(FORMATS.iter().find(|(format, _)| format == self).map_or("", |(_, name)| name))
    }
}

/// Turns a detector's outputs into objects: it reads the boxes, keeps the likely ones, and removes repeats with NMS.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Decoder {
    format: DetectionFormat,
    score: f32,
    iou: f32,
    input: Option<Size>,
    labels: Option<usize>,
}

impl Decoder {
    /// The default of [`score`](Self::score).
    pub const SCORE: f32 = 0.25;
    /// The default of [`iou`](Self::iou).
    pub const IOU: f32 = 0.45;

    /// With the default thresholds.
    pub fn new(format: DetectionFormat) -> Self {
        Self { format, score: Self::SCORE, iou: Self::IOU, input: None, labels: None }
    }

    /// Keeps only the boxes whose score is higher.
    pub fn score(self, score: f32) -> Self {
        Self { score, ..self }
    }

    /// Drops a box that overlaps a better one of its class by more than this, as intersection over union.
    pub fn iou(self, iou: f32) -> Self {
        Self { iou, ..self }
    }

    /// The size of the model's input, for the formats that give boxes relative to it.
    pub fn size(self, height: usize, width: usize) -> Self {
        Self { input: Some([width, height]), ..self }
    }

    /// How many labels the caller has. Outputs with another number of classes are then an error, since their objects
    /// would get wrong names. `End2End` and `RtDetr` fail only on an object whose class has no label.
    pub fn labels(self, count: usize) -> Self {
        Self { labels: Some(count), ..self }
    }

    /// Takes that size from the shape of an input, unless the size is known or the input is no picture.
    pub fn or_size_of(self, shape: &[usize]) -> Self {
        let size = match *shape {
            [.., 1 | 3, height, width] if width > 3 => Some([width, height]),
            [.., height, width, 1 | 3] => Some([width, height]),
            _ => None,
        };
        Self { input: self.input.or(size.filter(|size| !size.contains(&0))), ..self }
    }

    /// The objects of each picture of the batch, best first, in the pixels of the model's input.
    pub fn decode(&self, outputs: &[DetectorOutput]) -> Result<Vec<Vec<Detection>>> {
        let Self { format, score, iou, input, .. } = *self;
        if !(0.0..=1.0).contains(&score) || !(0.0..=1.0).contains(&iou) {
            bail!(BadConfig, "score and iou must lie from 0 to 1, and they are {score} and {iou}");
        }
        if input.is_some_and(|size| size.contains(&0)) {
            bail!(BadConfig, "the size must not be 0");
        }
        // Some models also give their raw feature maps.
        let tables: Vec<_> = outputs.iter().filter(|output| output.sizes().is_some()).collect();
        let pictures = tables.first().and_then(|first| first.sizes()).map_or(1, |[pictures, ..]| pictures);
        let decode = |picture| {
            let mut found =
                self.read(&tables, picture).and_then(|found| self.confirm(found, &tables, picture)).map_err(|why| {
                    let (shapes, advice) = (text::list(outputs), self.advice(&tables, picture));
                    error!(BadRequest, "cannot decode {shapes} as {format}: {why}{advice}")
                })?;
            self.check_classes(&found, &tables)?;
            if matches!(format, DetectionFormat::Yolo | DetectionFormat::Yolov5 | DetectionFormat::Yolox) {
                found = nms::suppress(found, iou);
            }
            found.iter_mut().for_each(|it| it.score = it.score.min(1.0));
            found.sort_by(|a, b| b.score.total_cmp(&a.score));
            Ok(found)
        };
        (0..pictures).map(decode).collect()
    }

    /// The boxes that are likely enough, or why the outputs are not of this format.
    fn read(&self, tables: &[&DetectorOutput], picture: usize) -> Result<Vec<Detection>, String> {
        let Self { format, score, input, .. } = *self;
        let found = match (format, tables) {
            (DetectionFormat::Detr, [first, second, ..]) => {
                detr::detr([&first.table(picture)?, &second.table(picture)?], score, input)
            }
            (DetectionFormat::RtDetr, [first, second, ..]) => {
                detr::rtdetr([&first.table(picture)?, &second.table(picture)?], score, input)
            }
            (DetectionFormat::RtDetr, [only]) => detr::joined(&only.table(picture)?, score, input),
            (DetectionFormat::Detr, _) => Err("it needs two outputs, the logits and the boxes".into()),
            (DetectionFormat::Yolo, [only]) => yolo::yolo(&only.table(picture)?, score, input),
            (DetectionFormat::Yolov5, [only]) => yolo::yolov5(&only.table(picture)?, score, input),
            (DetectionFormat::Yolox, [only]) => yolo::yolox(&only.table(picture)?, score, input),
            (DetectionFormat::End2End, [only]) => end2end::decode(&only.table(picture)?, score, input),
            _ => Err(format!("it needs one output of two or three dimensions, and there are {}", tables.len())),
        }?;
        match found.iter().flat_map(|it| it.edges).find(|edge| !edge.is_finite()) {
            Some(edge) => Err(format!("a box has an edge at {edge}")),
            None => Ok(found),
        }
    }

    /// The tables are known to be of this format.
    fn check_classes(&self, found: &[Detection], tables: &[&DetectorOutput]) -> Result<()> {
        let Some(labels) = self.labels else { return Ok(()) };
        let sizes = Vec::from_iter(tables.iter().filter_map(|table| table.sizes()));
        let classes = match (self.format, &sizes[..]) {
            (DetectionFormat::Yolo, [[_, rows, _]]) => rows - yolo::BOX,
            (DetectionFormat::Yolov5 | DetectionFormat::Yolox, [[.., columns]]) => columns - yolo::BOX_AND_OBJECT,
            // The logits may come second, and the labels may include the one for "nothing".
            (DetectionFormat::Detr, [[.., 4], [.., logits], ..] | [[.., logits], ..]) => {
                labels.clamp(logits - 1, *logits)
            }
            _ => labels,
        };
        if classes != labels {
            bail!(BadRequest, "there are {labels} labels, but the model has {classes} classes");
        }
        match found.iter().find(|it| it.class >= labels) {
            Some(it) => bail!(BadRequest, "there are {labels} labels, but the model found class {}", it.class),
            None => Ok(()),
        }
    }

    /// Each format that the outputs fit, given a size if none is known, and whether it finds an object in them.
    fn fitting(&self, tables: &[&DetectorOutput], picture: usize) -> Vec<(DetectionFormat, bool)> {
        let square = || yolo::square_with(tables.first()?.sizes()?[1]);
        let input = self.input.or_else(square).or(Some([1, 1]));
        let read = |format| Self { format, input, ..*self }.read(tables, picture).ok();
        FORMATS.iter().filter_map(|&(format, _)| Some((format, !read(format)?.is_empty()))).collect()
    }

    /// A small table can be read either way round, and the wrong way often finds nothing.
    fn confirm(
        &self,
        found: Vec<Detection>,
        tables: &[&DetectorOutput],
        picture: usize,
    ) -> Result<Vec<Detection>, String> {
        let has_more_classes_than_boxes = match (self.format, tables[0].sizes()) {
            (DetectionFormat::Yolo, Some([_, rows, columns])) => rows > columns,
            (DetectionFormat::Yolov5, Some([_, rows, columns])) => columns > rows,
            _ => false,
        };
        if found.is_empty() && has_more_classes_than_boxes && self.fitting(tables, picture).iter().any(|it| it.1) {
            return Err("the output has more classes than boxes, and no objects".into());
        }
        Ok(found)
    }

    /// Names another format that the outputs fit. It is silent if this one lacks only the input's size.
    fn advice(&self, tables: &[&DetectorOutput], picture: usize) -> String {
        let fitting = self.fitting(tables, picture);
        let finds_objects = fitting.iter().any(|(_, finds_objects)| *finds_objects);
        let best = Vec::from_iter(fitting.iter().filter(|it| it.1 == finds_objects).map(|(format, _)| format));
        match best.first() {
            None => ". No other format fits either".into(),
            Some(_) if best.contains(&&self.format) => String::new(),
            Some(format) if finds_objects => format!(". It fits the format {format}"),
            Some(_) => format!(". Its shape suits {}, but no objects are found that way", text::list(best)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{DetectionFormat::*, *};
    use infermux_types::DType;

    /// The numbers of labels, up to 12, that outputs of zeros in these shapes can be decoded with.
    fn labels_that_fit(format: DetectionFormat, shapes: &[[usize; 3]]) -> Vec<usize> {
        let zeros = [0f32; 1024];
        let bytes = |shape: &[usize]| bytemuck::cast_slice(&zeros[..shape.iter().product()]);
        let outputs =
            Vec::from_iter(shapes.iter().map(|it| DetectorOutput::new(DType::F32, it, bytes(it), None).unwrap()));
        let decoder = Decoder::new(format).size(32, 32);
        (1..=12).filter(|&count| decoder.labels(count).decode(&outputs).is_ok()).collect()
    }

    #[test]
    fn labels_are_counted_against_the_classes_and_no_other_dimension() {
        assert_eq!(labels_that_fit(Yolo, &[[6, 7, 12]]), [3]);
        assert_eq!(labels_that_fit(Yolov5, &[[6, 12, 8]]), [3]);
        assert_eq!(labels_that_fit(Yolox, &[[1, 21, 8]]), [3]);
        assert_eq!(labels_that_fit(Detr, &[[1, 10, 7], [1, 10, 4]]), [6, 7]);
        assert_eq!(labels_that_fit(Detr, &[[1, 10, 4], [1, 10, 7]]), [6, 7]);
    }
}
