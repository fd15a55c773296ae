//! A slot's run is stopped from another thread, on each engine that allows it, in this process and in a child.

#![allow(unsafe_code, reason = "the environment has no safe interface")]

use infermux::{DType, ErrorKind, Result, Tensor};
use infermux_builtin::start_plugin;
use infermux_onnx::proto::{self, Attribute, Graph, Node, Value};
use infermux_runtime::{CompileArgs, Isolator, Origin, Output, Registry, Row, Slot, Wiring, compile};
use infermux_tests::built;
use std::path::Path;
use std::time::Duration;

const FOR_EVER: i64 = 1 << 30;

/// It counts to `n`.
fn write_counter(path: &Path) {
    let scalar = |name, dtype| Value::new(name, dtype, Some(&[]));
    let weight = |name: &str, value| proto::Tensor { name: name.into(), ..proto::Tensor::of_floats(&[], vec![value]) };
    let body = Graph {
        name: "turn".into(),
        nodes: vec![Node::new("Identity", &["on"], "still"), Node::new("Add", &["before", "one"], "after")],
        inputs: vec![scalar("i", DType::I64), scalar("on", DType::Bool), scalar("before", DType::F32)],
        outputs: vec![scalar("still", DType::Bool), scalar("after", DType::F32)],
        ..Graph::default()
    };
    let body = Attribute { name: "body".into(), graph: Some(body.into()), kind: 5, ..Attribute::default() };
    let graph = Graph {
        name: "counter".into(),
        nodes: vec![Node::new("Loop", &["n", "", "zero"], "y").with(body)],
        weights: vec![weight("zero", 0.0), weight("one", 1.0)],
        inputs: vec![scalar("n", DType::I64)],
        outputs: vec![scalar("y", DType::F32)],
        ..Graph::default()
    };
    std::fs::write(path, infermux_onnx::small::of_graph(graph)).unwrap();
}

fn count(slot: &mut Slot, n: i64) -> Result<f32> {
    let (inputs, mut outputs) = (vec![Tensor::new(&[], vec![n])?], [Output::default()]);
    slot.run(&mut [Row::new(&inputs, &mut outputs)])?;
    Ok(outputs[0].tensor().data()?[0])
}

fn stop_while_counting(slot: &mut Slot, n: i64) -> Result<f32> {
    let stopper = slot.stopper().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            // This makes it likely that the run has begun. A stop that comes before the run must end it too.
            std::thread::sleep(Duration::from_millis(20));
            stopper.stop();
        });
        count(slot, n)
    })
}

#[test]
fn an_endless_run_is_stopped_and_the_slot_then_runs_as_before() {
    // SAFETY: this is the file's only test, and it has started no thread.
    unsafe { std::env::set_var("INFERMUX_COMMAND", built("infermux")) };
    let folder = tempfile::tempdir().unwrap();
    let args = CompileArgs { path: folder.path().join("counter.onnx").into(), ..CompileArgs::default() };
    write_counter(args.path.as_ref());
    let slot_on = |name: &str, config: &str, isolator: Option<&Isolator>| {
        let plugin = start_plugin(&Origin::Linked { name: name.into(), config: config.into() }).unwrap();
        let mut registry = Registry::default();
        registry.replace(&plugin).unwrap();
        let model = compile(&registry.devices(&plugin.families[0]).unwrap()[0], &args, isolator, &|_, _| true).unwrap();
        Slot::new(&model, Wiring::straight(&model.info.signature)).unwrap()
    };
    let libraries = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/lib/infermux");
    let simulated = |more| format!("[[device]]\nname = 'GPU'\n{more}");
    for (name, config) in [("RTEN", ""), ("ORT", libraries), ("SIM", &simulated("service_ms = 1"))] {
        for isolator in [None, Some(Isolator::new(&Origin::Library("".into())).unwrap())] {
            let mut slot = slot_on(name, config, isolator.as_ref());
            let stopper = slot.stopper().unwrap();
            for _ in 0..2 {
                assert_eq!(
                    stop_while_counting(&mut slot, FOR_EVER).unwrap_err().kind(),
                    ErrorKind::Cancelled,
                    "{name}"
                );
                assert_eq!(count(&mut slot, 3).unwrap_err().kind(), ErrorKind::Cancelled, "{name}");
                stopper.reset();
                assert_eq!(count(&mut slot, 3), Ok(3.0), "{name}");
            }
            drop(slot);
            stopper.stop();
        }
    }
    let mut slow = slot_on("SIM", &simulated("service_ms = 1e6"), None);
    assert_eq!(stop_while_counting(&mut slow, 3).unwrap_err().kind(), ErrorKind::Cancelled);
}
