//! Which of a request's tensors each of a model's is.

use crate::convert::Conversion;
use infermux_types::{Shape, Signature, TensorSpec};

/// One of a model's tensors.
#[derive(Clone, Copy, Debug)]
pub enum Port {
    /// By the model's own index.
    Input(usize),
    /// Likewise.
    Output(usize),
}

/// For each of a model's tensors, the request's tensor that it is. No output appears twice.
#[derive(Clone, Debug, PartialEq)]
pub struct Wiring {
    /// In the model's order. An input of fixed shape may come in any shape with as many elements.
    pub inputs: Vec<Wire>,
    /// In the model's order.
    pub outputs: Vec<Wire>,
    /// The index and name of each input with a default that the model cannot be given. A request must leave those out.
    pub unread: Vec<(usize, String)>,
}

/// Joins one of a model's tensors to one of a request's.
#[derive(Clone, Debug, PartialEq)]
pub struct Wire {
    /// The request's index for it.
    pub index: usize,
    /// What happens on the way.
    pub adapter: Adapter,
}

/// What happens to a tensor between a request and a model.
#[derive(Clone, Debug, PartialEq)]
pub enum Adapter {
    /// Nothing.
    Plain,
    /// An output is given this shape.
    Reshape(Shape),
    /// It is converted, which counts as a copy.
    Convert(Conversion),
}

impl Wiring {
    /// For requests that have the model's own tensors.
    pub fn straight(signature: &Signature) -> Self {
        let wires =
            |specs: &[TensorSpec]| (0..specs.len()).map(|index| Wire { index, adapter: Adapter::Plain }).collect();
        Self { inputs: wires(&signature.inputs), outputs: wires(&signature.outputs), unread: Vec::new() }
    }
}

impl Wire {
    /// Whether the tensor is converted on its way.
    #[inline]
    pub fn converts(&self) -> bool {
        matches!(self.adapter, Adapter::Convert(_))
    }
}
