//! Requests, tensors and messages, as plain data that both protocols share.

pub(crate) mod call;
pub(crate) mod classes;
pub(crate) mod data;
pub(crate) mod datatype;
pub(crate) mod json_data;
pub(crate) mod messages;
pub(crate) mod number;
pub(crate) mod wire;
