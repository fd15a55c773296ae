use crate::{c_enum, c_struct};
use std::ffi::c_char;

c_enum! {
    /// How a call ended. With any value but [`Status::OK`], the callee fills the call's [`ErrorText`]. The host takes
    /// an unknown value for [`Status::TRANSIENT`].
    pub struct Status {
        /// The call did its work.
        OK = 0,
        /// The caller's fault: a bad input, or a bad model file. Never retried, never held against the device.
        BAD_REQUEST = 1,
        /// The device failed this once. The host tries again, elsewhere if it can.
        TRANSIENT = 2,
        /// The device and its fault domain are gone for now, or were never there.
        LOST = 3,
        /// The model or request may be valid, but this device cannot do it. Another device is tried.
        UNSUPPORTED = 4,
        /// A setting has a value that the device does not take.
        BAD_SETTING = 5,
        /// There is too little memory for this. Another device is tried, and it is not held against this one.
        EXHAUSTED = 6,
    }
}

/// The room for an error's message, with its NUL.
pub const ERROR_TEXT_BYTES: usize = 2048;

c_struct! {
    /// Why a call failed. The caller owns it, and never passes null.
    pub struct ErrorText {
        /// What is at fault and what to do about it.
        pub message: [c_char; ERROR_TEXT_BYTES],
    }
}

impl ErrorText {
    /// No message.
    pub const EMPTY: Self = Self { message: [0; ERROR_TEXT_BYTES] };

    /// Stores `text`, cut at a character boundary if it does not fit.
    pub fn set(&mut self, text: &str) {
        let kept = &text.as_bytes()[..text.floor_char_boundary(ERROR_TEXT_BYTES - 1)];
        for (to, &from) in self.message.iter_mut().zip(kept) {
            *to = if from == 0 { b' ' } else { from } as c_char;
        }
        self.message[kept.len()] = 0;
    }

    /// The message, even if its writer left out the NUL or wrote bad UTF-8.
    pub fn get(&self) -> String {
        let bytes: Vec<u8> = self.message.iter().map(|c| c.to_ne_bytes()[0]).take_while(|&byte| byte != 0).collect();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_is_cut_between_characters() {
        let mut error = ErrorText::EMPTY;
        error.set(&"é".repeat(ERROR_TEXT_BYTES));
        assert_eq!(error.get(), "é".repeat(ERROR_TEXT_BYTES / 2 - 1));
    }
}
