//! Writes answers and errors as JSON, with any binary tensors after it.

use super::HEADER_LENGTH;
use crate::budget::{Charge, TEXT_COST, working_on};
use crate::protocol::call::{Answer, Output};
use crate::protocol::number::{Number, elements, for_number};
use crate::protocol::{data, datatype};
use crate::refusal::{Reason, Refusal};
use axum::body::Body;
use axum::http::HeaderValue;
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use hyper::body::{Frame, SizeHint};
use infermux::DType;
use serde::Serialize;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

fn of_type(content_type: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub(super) fn json(value: &impl Serialize) -> Response {
    of_type("application/json", serde_json::to_vec(value).expect("its keys are strings").into())
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = json(&serde_json::json!({"error": self.message}));
        *response.status_mut() = self.reason.http_status();
        response.extensions_mut().insert(self.reason);
        response.headers_mut().extend(match self.reason {
            Reason::BadToken => Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            Reason::Overloaded => Some((RETRY_AFTER, HeaderValue::from_static("1"))),
            _ => None,
        });
        response
    }
}

/// A body that is sent from where its pieces lie.
struct Pieces {
    pieces: VecDeque<Bytes>,
    _charge: Charge,
}

impl hyper::body::Body for Pieces {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(self.pieces.pop_front().map(|piece| Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.pieces.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.pieces.iter().map(|piece| piece.len() as u64).sum())
    }
}

/// Writes some JSON as it is, and then a value.
fn put(json: &mut Vec<u8>, before: &str, value: &(impl Serialize + ?Sized)) {
    json.extend(before.as_bytes());
    let _ = serde_json::to_writer(json, value);
}

/// Ends a list whose items each have a comma after them.
fn close_list(json: &mut Vec<u8>) {
    json.pop_if(|last| *last == b',');
    json.push(b']');
}

fn put_numbers<T: Number>(json: &mut Vec<u8>, bytes: &[u8]) {
    for element in elements::<T>(bytes) {
        element.write_json(json);
        json.push(b',');
    }
}

fn put_output(json: &mut Vec<u8>, Output { name, dtype, shape, bytes, is_binary }: &Output) {
    put(json, r#"{"name":"#, name);
    put(json, r#","datatype":"#, datatype::name(*dtype));
    put(json, r#","shape":"#, shape);
    if *is_binary {
        put(json, r#","parameters":{"binary_data_size":"#, &bytes.len());
        return json.extend(b"}},");
    }
    json.extend(br#","data":["#);
    match dtype {
        DType::Bool => bytes.iter().for_each(|&byte| json.extend(if byte == 0 { "false," } else { "true," }.bytes())),
        DType::String => drop(data::each_string(bytes, |string| {
            put(json, "", &String::from_utf8_lossy(string));
            json.push(b',');
            Ok(())
        })),
        _ => for_number!(dtype, put_numbers(json, bytes)),
    }
    close_list(json);
    json.extend(b"},");
}

pub(super) fn answer(
    Answer { model, version, id, device, is_simulated, precision, outputs, charge }: Answer,
) -> Response {
    let mut json = Vec::with_capacity(512);
    put(&mut json, r#"{"model_name":"#, &model);
    put(&mut json, r#","model_version":"#, &version.to_string());
    if !id.is_empty() {
        put(&mut json, r#","id":"#, &id);
    }
    put(&mut json, r#","parameters":{"device":"#, &device);
    put(&mut json, r#","simulated":"#, &is_simulated);
    precision.inspect(|precision| put(&mut json, r#","precision":"#, &precision.to_string()));
    json.extend(br#"},"outputs":["#);
    let as_text: usize = outputs.iter().filter(|output| !output.is_binary).map(|output| output.bytes.len()).sum();
    working_on(as_text * TEXT_COST, || outputs.iter().for_each(|output| put_output(&mut json, output)));
    close_list(&mut json);
    json.push(b'}');

    if outputs.iter().all(|output| !output.is_binary) {
        return of_type("application/json", json.into());
    }
    let length = json.len();
    let binary = outputs.into_iter().filter(|output| output.is_binary && !output.bytes.is_empty());
    let pieces = [json.into()].into_iter().chain(binary.map(|output| output.bytes)).collect();
    let mut response = of_type("application/octet-stream", Body::new(Pieces { pieces, _charge: charge }));
    response.headers_mut().insert(HEADER_LENGTH, length.into());
    response
}
