//! Feeds the parsers damaged requests and configurations. `make serve-fuzz` runs many more cases.
//!
//! None may panic. What is accepted must fill its whole buffer, since buffers are not zeroed, and must not be able to
//! claim much more memory than it took to send.

use crate::protocol::call::Call;
use crate::repository::config::Config;
use crate::{grpc, http};
use bytes::Bytes;
use fastrand::Rng;
use infermux::DType;
use prost::encoding::{WireType, encode_key, encode_varint};

const TYPES: [&str; 14] = [
    "BOOL", "UINT8", "UINT16", "UINT32", "UINT64", "INT8", "INT16", "INT32", "INT64", "FP16", "BF16", "FP32", "FP64",
    "BYTES",
];
const WORDS: [&[u8]; 16] = [
    b"[",
    b"]",
    b"{",
    b"}",
    b"\"",
    b"\\",
    b",",
    b"-1",
    b"1e999",
    b"null",
    b"\\ud800",
    b"4611686018427387904",
    b"\xc3\xa9",
    b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
    b"\x00",
    b"\\x",
];
const CONFIG: &str = r#"name: "m" backend: 'onnxruntime' max_batch_size: 8 # a comment
input [{ name: "x\101\x42\u00e9" data_type: TYPE_FP32 dims: [1, -1] reshape { shape: [] } format: FORMAT_NCHW }]
dynamic_batching { default_queue_policy < max_queue_size: 2; default_timeout_microseconds: 5 > }
version_policy { specific { versions: [1, 2] } } parameters { key: "k" value: { string_value: "v" } }"#;

fn cases() -> impl Iterator<Item = Rng> {
    (0..std::env::var("FUZZ_CASES").map_or(20_000, |count| count.parse().unwrap())).map(Rng::with_seed)
}

fn damage(random: &mut Rng, mut bytes: Vec<u8>) -> Vec<u8> {
    for _ in 0..random.usize(..4) {
        let start = random.usize(..=bytes.len());
        let range = start..bytes.len().min(start + random.usize(..4));
        let other = random.usize(..=bytes.len());
        let new = match random.u8(..5) {
            0 => Vec::new(),
            1 => range.clone().map(|_| random.u8(..)).collect(),
            2 => bytes[range.clone()].iter().map(|byte| byte ^ 1 << random.u8(..8)).collect(),
            3 => bytes[other..bytes.len().min(other + random.usize(..40))].into(),
            _ => WORDS[random.usize(..WORDS.len())].into(),
        };
        bytes.splice(range, new);
    }
    bytes
}

/// A datatype, a shape, and the binary form of so many ones.
fn tensor(random: &mut Rng) -> (&'static str, [usize; 2], Vec<u8>) {
    let (name, shape) = (TYPES[random.usize(..TYPES.len())], [random.usize(..3), random.usize(1..4)]);
    let one = match crate::protocol::datatype::parse(name).unwrap() {
        DType::String => b"\x01\0\0\0a".into(),
        dtype => vec![1; dtype.size()],
    };
    (name, shape, one.repeat(shape[0] * shape[1]))
}

/// Returns whether all its inputs could be read.
fn check(call: &Call, sent: usize) -> bool {
    call.inputs.iter().all(|input| {
        assert!(input.bytes <= 8 * sent, "{input:?}");
        let count = input.shape.iter().product();
        if input.dtype == DType::String {
            return input.data.strings(count).inspect(|strings| assert_eq!(strings.len(), count)).is_ok();
        }
        assert_eq!(input.bytes, count * input.dtype.size());
        let [mut over_zeros, mut over_ones] = [0, 255].map(|earlier| vec![earlier; input.bytes]);
        let is_filled =
            [&mut over_zeros, &mut over_ones].map(|buffer| input.data.fill(input.dtype, buffer).is_ok()) == [true; 2];
        assert!(!is_filled || over_zeros == over_ones, "{input:?}");
        is_filled
    })
}

/// A fuzzer that has everything refused, or nothing, tests little.
fn assert_mixed(accepted: impl Iterator<Item = bool>) {
    let (count, all) = accepted.fold((0, 0), |(count, all), accepted| (count + usize::from(accepted), all + 1));
    assert!((all / 10..all * 9 / 10).contains(&count), "{count} of {all} were accepted");
}

#[test]
fn damaged_http_requests() {
    assert_mixed(cases().map(|mut random| {
        let (datatype, shape, mut binary) = tensor(&mut random);
        let data = if random.bool() {
            format!(r#""parameters":{{"binary_data_size":{}}}"#, binary.len())
        } else {
            binary.clear();
            let row = format!("[{}]", vec![if datatype == "BYTES" { r#""a\n""# } else { "1" }; shape[1]].join(", "));
            format!(r#""data":[{}]"#, vec![row; shape[0]].join(","))
        };
        let input = format!(r#"{{"name":"x","datatype":"{datatype}","shape":{shape:?},{data}}}"#);
        let output = r#"{"name":"y","parameters":{"classification":2}}"#;
        let json = format!(r#"{{"id":"1","parameters":{{"timeout":5}},"inputs":[{input}],"outputs":[{output}]}}"#);
        let json = damage(&mut random, json.into());
        let binary = if random.u8(..4) == 0 { damage(&mut random, binary) } else { binary };
        let length = (json.len() + usize::from(random.u8(..16) == 0) * random.usize(..9)).to_string();
        let body = Bytes::from([json, binary].concat());
        http::request::parse(body.clone(), Some(length.as_bytes())).is_ok_and(|call| check(&call, body.len()))
    }));
}

fn field(tag: u32, bytes: &[u8]) -> Vec<u8> {
    let mut field = Vec::new();
    encode_key(tag, WireType::LengthDelimited, &mut field);
    encode_varint(bytes.len() as u64, &mut field);
    [&field, bytes].concat()
}

#[test]
fn damaged_grpc_requests() {
    assert_mixed(cases().map(|mut random| {
        let (datatype, shape, binary) = tensor(&mut random);
        let count = shape[0] * shape[1];
        let mut input =
            [field(1, b"x"), field(2, datatype.as_bytes()), field(3, &shape.map(|size| size as u8))].concat();
        let contents = match datatype {
            "BYTES" => field(8, b"a").repeat(count),
            "FP32" | "FP64" => field(6 + u32::from(datatype == "FP64"), &binary),
            _ => field(random.u32(1..6), &vec![1; count]),
        };
        let is_raw = random.bool();
        input.extend(if is_raw { Vec::new() } else { field(5, &contents) });
        // Damage within a message keeps the lengths around it right, and so gets further.
        let input = if random.bool() { damage(&mut random, input) } else { input };
        let parameter = |key: &str| [field(1, key.as_bytes()), field(2, b"\x10\x05")].concat();
        let output = [field(1, b"y"), field(2, &parameter("classification"))].concat();
        let mut message =
            [field(1, b"m"), field(4, &parameter("timeout")), field(5, &input), field(6, &output)].concat();
        message.extend(if is_raw { field(7, &binary) } else { Vec::new() });
        let message = Bytes::from(if random.bool() { damage(&mut random, message) } else { message });
        let mut request = grpc::request::InferRequest::default();
        request.read(message.clone()).is_ok() && check(&request.call, message.len())
    }));
}

#[test]
fn damaged_configurations() {
    assert_mixed(
        cases().map(|mut random| {
            Config::parse(&String::from_utf8_lossy(&damage(&mut random, CONFIG.into())), "m").is_ok()
        }),
    );
}
