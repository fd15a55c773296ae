//! An inference request and its answer.

use super::data::Data;
use super::datatype;
use crate::budget::Charge;
use crate::refusal::{Result, refusal, refuse};
use bytes::Bytes;
use infermux::{DType, MAX_RANK, Precision};
use std::time::Duration;

/// How many inputs, or outputs, a request may name. Each takes far more memory than the bytes that name it.
pub(crate) const MOST_TENSORS: usize = 4096;
const LONGEST_NAME: usize = 4096;

#[derive(Debug, Default)]
pub(crate) struct Call {
    pub(crate) id: String,
    /// It takes the place of the model's deadline.
    pub(crate) timeout: Option<Duration>,
    /// How much longer the client will wait, which is no reason to wait longer than the model's deadline.
    pub(crate) patience: Option<Duration>,
    pub(crate) inputs: Vec<Input>,
    /// Empty for all of them.
    pub(crate) outputs: Vec<Wanted>,
    /// Whether outputs are binary, unless they say otherwise. Only HTTP has the choice.
    pub(crate) is_binary: bool,
}

#[derive(Debug)]
pub(crate) struct Input {
    pub(crate) name: String,
    pub(crate) dtype: DType,
    pub(crate) shape: Vec<usize>,
    pub(crate) data: Data,
    /// How many bytes its elements will take. For strings it is at most so many.
    pub(crate) bytes: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Wanted {
    pub(crate) name: String,
    pub(crate) is_binary: Option<bool>,
    /// With more than 0, the client wants that many of the largest elements, as strings.
    pub(crate) classes: usize,
}

pub(crate) struct Answer {
    pub(crate) model: String,
    pub(crate) version: u64,
    pub(crate) id: String,
    pub(crate) device: String,
    pub(crate) is_simulated: bool,
    pub(crate) precision: Option<Precision>,
    pub(crate) outputs: Vec<Output>,
    pub(crate) charge: Charge,
}

pub(crate) struct Output {
    pub(crate) name: String,
    pub(crate) dtype: DType,
    pub(crate) shape: Vec<usize>,
    /// In the protocol's binary form.
    pub(crate) bytes: Bytes,
    pub(crate) is_binary: bool,
}

/// A name or an id from a request.
pub(crate) fn name(text: &str) -> Result<String> {
    if text.len() > LONGEST_NAME {
        refuse!(
            BadRequest,
            "a name or an id may have at most {LONGEST_NAME} bytes, but the request has one of {}",
            text.len()
        );
    }
    Ok(text.into())
}

/// Triton's parameter, in which 0 stands for none.
pub(crate) fn timeout(microseconds: u64) -> Option<Duration> {
    (microseconds > 0).then(|| Duration::from_micros(microseconds))
}

pub(crate) fn refuse_shared_memory<T>() -> Result<T> {
    refuse!(BadRequest, "this server has no shared memory: send tensors in the request")
}

impl Input {
    /// Checks that the data could fill the shape, so that a short request cannot claim a large buffer.
    pub(crate) fn new(input: &str, datatype: &str, shape: &[i64], data: Result<Data>) -> Result<Self> {
        let name = name(input)?;
        let checked = || {
            let dtype = datatype::parse(datatype)?;
            let sizes = shape.iter().map(|&size| usize::try_from(size).ok()).collect::<Option<Vec<_>>>();
            let sizes = sizes.filter(|sizes| sizes.len() <= MAX_RANK);
            let count = |sizes: &[usize]| sizes.iter().try_fold(1usize, |count, &size| count.checked_mul(size));
            let (count, shape) = sizes.and_then(|sizes| Some((count(&sizes)?, sizes))).ok_or_else(|| {
                refusal!(
                    BadRequest,
                    "{shape:?} is not a valid shape: give up to {MAX_RANK} sizes, none negative or too large"
                )
            })?;
            let data = data?;
            Ok(Self { name, dtype, bytes: data.bytes_for(dtype, count)?, shape, data })
        };
        checked().map_err(|why: crate::refusal::Refusal| why.about(format_args!("input {input:?}")))
    }
}
