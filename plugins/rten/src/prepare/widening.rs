//! rten has no `bfloat16`, and few integers. The guard has seen to it that wider ones give the same answers.

use infermux_onnx::proto::{Model, Tensor};
use infermux_onnx::{code_of, dtype_of};
use infermux_sdk::{DType, Result};

fn wider(code: i32) -> Option<DType> {
    match dtype_of(code)? {
        DType::I16 | DType::U16 | DType::U32 | DType::U64 => Some(DType::I64),
        DType::BF16 => Some(DType::F32),
        _ => None,
    }
}

pub(super) fn widen_types(model: &mut Model) -> Result<()> {
    model.graph.get_or_insert_default().each_graph(&mut |graph| {
        // It checks values against what is declared, which exporters often get wrong.
        graph.values.clear();
        let declared = graph.inputs.iter_mut().chain(&mut graph.outputs).flat_map(|value| &mut value.declared);
        for tensor in declared.flat_map(|declared| &mut declared.tensor) {
            tensor.element = wider(tensor.element).map_or(tensor.element, code_of);
        }
        let stated = graph.nodes.iter_mut().filter(|node| node.kind != "BitCast").flat_map(|node| &mut node.attributes);
        for code in stated.filter(|it| matches!(&*it.name, "to" | "dtype")).flat_map(|it| &mut it.int) {
            *code = wider(*code as i32).map_or(*code, |dtype| code_of(dtype).into());
        }
    });
    model.each_tensor(&mut |tensor| {
        let numbers = || tensor.numbers().into_iter();
        let wide = match wider(tensor.element) {
            Some(DType::F32) => Tensor::of_floats(&tensor.dims, numbers().map(|x| x as f32).collect()),
            Some(_) => Tensor::of_integers(&tensor.dims, numbers().map(|x| x as i64).collect()),
            None => return Ok(()),
        };
        *tensor = Tensor { name: std::mem::take(&mut tensor.name), ..wide };
        Ok(())
    })
}
