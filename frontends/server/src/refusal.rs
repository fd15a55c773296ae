//! Why a request gets no answer, in the terms of both protocols.

use hyper::StatusCode;
use infermux::ErrorKind;
use std::fmt::{self, Write};
use tonic::Code;

/// A message may quote the request, and gRPC sends it in a header, which clients limit to 8 KiB.
const LONGEST_MESSAGE: usize = 2000;

pub(crate) type Result<T, E = Refusal> = std::result::Result<T, E>;

macro_rules! reasons {
    ($($case:ident $label:literal $http:ident $grpc:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Reason {
            $($case,)*
        }

        impl Reason {
            pub(crate) const ALL: &[Self] = &[$(Self::$case,)*];

            /// Its name on the page of metrics.
            pub(crate) fn label(self) -> &'static str {
                match self { $(Self::$case => $label,)* }
            }

            pub(crate) fn http_status(self) -> StatusCode {
                match self { $(Self::$case => StatusCode::$http,)* }
            }

            pub(crate) fn grpc_code(self) -> Code {
                match self { $(Self::$case => Code::$grpc,)* }
            }
        }
    };
}

reasons! {
    BadRequest "bad_request" BAD_REQUEST InvalidArgument,
    BadToken "bad_token" UNAUTHORIZED Unauthenticated,
    Forbidden "forbidden" FORBIDDEN PermissionDenied,
    NoModel "no_model" NOT_FOUND NotFound,
    NoRoute "no_route" NOT_FOUND Unimplemented,
    BadMethod "bad_method" METHOD_NOT_ALLOWED Unimplemented,
    TooSlow "too_slow" REQUEST_TIMEOUT DeadlineExceeded,
    TooLarge "too_large" PAYLOAD_TOO_LARGE ResourceExhausted,
    Failed "failed" INTERNAL_SERVER_ERROR Internal,
    Overloaded "overloaded" SERVICE_UNAVAILABLE Unavailable,
    Unavailable "unavailable" SERVICE_UNAVAILABLE Unavailable,
    Expired "expired" GATEWAY_TIMEOUT DeadlineExceeded,
}

#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    pub(crate) reason: Reason,
    pub(crate) message: String,
}

/// Stops the formatting once it is full.
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let fitting = text.floor_char_boundary(LONGEST_MESSAGE - self.0.len());
        self.0.push_str(&text[..fitting]);
        if fitting == text.len() { Ok(()) } else { Err(fmt::Error) }
    }
}

impl Refusal {
    #[cold]
    pub(crate) fn new(reason: Reason, message: impl fmt::Display) -> Self {
        let mut text = Bounded(String::new());
        if write!(text, "{message}").is_err() {
            text.0.push_str("...");
        }
        Self { reason, message: text.0 }
    }

    /// The same, with `subject` and a colon in front.
    pub(crate) fn about(self, subject: impl fmt::Display) -> Self {
        Self::new(self.reason, format_args!("{subject}: {}", self.message))
    }
}

impl From<infermux::Error> for Refusal {
    fn from(error: infermux::Error) -> Self {
        let reason = match error.kind() {
            ErrorKind::BadRequest | ErrorKind::Unsupported => Reason::BadRequest,
            ErrorKind::Exhausted => Reason::Overloaded,
            ErrorKind::Lost | ErrorKind::Cancelled => Reason::Unavailable,
            ErrorKind::Expired => Reason::Expired,
            _ => Reason::Failed,
        };
        Self::new(reason, error)
    }
}

/// Makes a [`Refusal`] from a reason and a format.
macro_rules! refusal {
    ($reason:ident, $($format:tt)+) => {
        $crate::refusal::Refusal::new($crate::refusal::Reason::$reason, format_args!($($format)+))
    };
}

/// Returns early with a [`refusal!`].
macro_rules! refuse {
    ($($refusal:tt)+) => {
        return Err($crate::refusal::refusal!($($refusal)+))
    };
}

pub(crate) use {refusal, refuse};
