//! The model for when the user gives none: convolutions, which every kind of device has, with seeded weights.

use infermux::DType;
use infermux_onnx::proto::{Graph, Node, Tensor, Value};

const CHANNELS: [i64; 6] = [3, 32, 64, 128, 128, 128];

/// A node that is named after its output.
fn node(kind: &str, inputs: &[&str], output: &str) -> Node {
    Node { name: output.into(), ..Node::new(kind, inputs, output) }
}

pub fn bytes() -> Vec<u8> {
    let (mut graph, mut random, mut last) = (Graph::default(), fastrand::Rng::with_seed(0), "x".to_owned());
    for (layer, pair) in CHANNELS.windows(2).enumerate() {
        let [kernel, sum, result] = ["kernel", "conv", "relu"].map(|name| format!("{name}{layer}"));
        // This spread keeps the values near 1.
        let (dims, spread) = ([pair[1], pair[0], 3, 3], (6.0 / (9 * pair[0]) as f32).sqrt());
        let weights = (0..dims.iter().product()).map(|_: i64| spread * (2.0 * random.f32() - 1.0)).collect();
        let convolution = node("Conv", &[&last, &kernel], &sum)
            .with_ints("kernel_shape", vec![3, 3])
            .with_ints("pads", vec![1; 4])
            .with_ints("strides", vec![2, 2]);
        graph.nodes.extend([convolution, node("Relu", &[&sum], &result)]);
        graph.weights.push(Tensor { name: kernel, ..Tensor::of_floats(&dims, weights) });
        last = result;
    }
    graph.inputs = vec![Value::new("x", DType::F32, Some(&[1, 3, 224, 224]))];
    graph.outputs = vec![Value::new(&last, DType::F32, Some(&[1, 128, 7, 7]))];
    infermux_onnx::small::of_graph(graph)
}
