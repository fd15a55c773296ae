use crate::{Role, Tell, value};
use infermux_onnx::proto;
use rten::{NodeId, RunOptions, ThreadPool, Value};
use std::error::Error;
use std::path::Path;
use std::sync::{Arc, LazyLock};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// One for all models: a thread that ends leaves a little on the heap, which would pass for the plugin's leak.
static THREADS: LazyLock<Arc<ThreadPool>> = LazyLock::new(|| Arc::new(ThreadPool::with_num_threads(2)));

pub(crate) struct Evaluator {
    engine: rten::Model,
    inputs: Vec<NodeId>,
    /// With TensorRT's number for each one's type.
    outputs: Vec<(NodeId, i32)>,
}

/// Tells a tensor, and gives its name and type.
fn declare(role: Role, tensor: &proto::Value, tell: Tell) -> Result<(String, i32)> {
    let name = tensor.name.clone();
    let dtype =
        tensor.dtype().and_then(value::tensorrt_type).ok_or_else(|| format!("{name} has an unsupported type"))?;
    let declared = tensor.declared.as_ref().and_then(|kind| kind.tensor.as_ref());
    let shape = declared.and_then(|declared| declared.shape.as_ref()).ok_or_else(|| format!("{name} has no rank"))?;
    tell(role, dtype, &name, &shape.dims.iter().map(|dim| dim.size.unwrap_or(-1)).collect::<Vec<_>>(), &[]);
    Ok((name, dtype))
}

impl Evaluator {
    pub(crate) fn load(path: Option<&Path>, onnx: &[u8], tell: Tell) -> Result<Self> {
        let mut model = path.map_or_else(|| proto::Model::from_bytes(onnx.into()), proto::Model::read)?;
        if let Some(path) = path {
            // An engine holds its weights, wherever the model kept them.
            model.read_external_weights(path)?;
            tell(Role::Model, 0, "", &[], &model.clone().into_bytes());
        }
        let graph = model.graph.as_mut().ok_or("the model has no graph")?;
        for (index, proto::Node { name, kind, .. }) in graph.nodes.iter_mut().enumerate() {
            let name = if name.is_empty() { format!("{kind}_{index}") } else { name.clone() };
            tell(Role::Node, 0, &name, &[], kind.as_bytes());
            kind.truncate(kind.find('_').unwrap_or(kind.len()));
        }
        let is_fed = |input: &&proto::Value| graph.weights.iter().all(|weight| weight.name != input.name);
        let inputs = graph.inputs.iter().filter(is_fed).map(|input| declare(Role::Input, input, tell));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let outputs =
            graph.outputs.iter().map(|output| declare(Role::Output, output, tell)).collect::<Result<Vec<_>>>()?;

        let engine = rten::Model::load(model.into_bytes())?;
        Ok(Self {
            inputs: inputs.iter().map(|(name, _)| Ok(engine.node_id(name)?)).collect::<Result<_>>()?,
            outputs: outputs.iter().map(|(name, dtype)| Ok((engine.node_id(name)?, *dtype))).collect::<Result<_>>()?,
            engine,
        })
    }

    pub(crate) fn input_count(&self) -> usize {
        self.inputs.len()
    }

    pub(crate) fn run(&self, inputs: impl Iterator<Item = Value>, tell: Tell) {
        let inputs = self.inputs.iter().copied().zip(inputs.map(Into::into)).collect();
        let wanted: Vec<_> = self.outputs.iter().map(|(id, _)| *id).collect();
        let options = RunOptions::default().with_thread_pool(Some(THREADS.clone()));
        let values = self.engine.run(inputs, &wanted, Some(options)).unwrap_or_default();
        for (value, &(_, dtype)) in values.into_iter().zip(&self.outputs) {
            let (dims, bytes) = value::from_engine(dtype, value);
            tell(Role::Output, dtype, "", &dims, &bytes);
        }
    }
}
