//! The one message that each side sends over TCP to set up a connection.
//!
//! It is `bellpull`, a 16-bit version, a 16-bit kind and a 16-bit length, then that many bytes:
//! the terms and the queue's address, or the reason for a refusal. Numbers are little-endian.

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::credits::MIN_WINDOW;
use super::frame::MIN_FRAME;
use crate::{Error, ErrorKind, Result};

const MAGIC: [u8; 8] = *b"bellpull";
/// Covers this message and the frames.
const VERSION: u16 = 1;
const REFUSAL: u16 = 0;
const RC: u16 = 1;
const MAX_BODY: usize = 1024;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Preamble {
    magic: [u8; 8],
    version: U16,
    kind: U16,
    len: U16,
}

/// What one side can take.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Terms {
    /// Its first credit.
    pub window: U64,
    /// Its longest frame.
    pub max_frame: U32,
    /// The most bytes that its card moves in one request.
    pub max_request: U32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Greeting {
    Rc { terms: Terms, address: Vec<u8> },
    Refusal(String),
}

fn damaged(text: impl Into<String>) -> Error {
    Error::new(ErrorKind::Protocol, text)
}

impl Greeting {
    pub fn encode(&self) -> Vec<u8> {
        let (kind, body) = match self {
            Self::Rc { terms, address } => (RC, [terms.as_bytes(), address].concat()),
            Self::Refusal(why) => (REFUSAL, why[..why.floor_char_boundary(MAX_BODY)].into()),
        };
        let len = (body.len() as u16).into();
        let preamble = Preamble { magic: MAGIC, version: VERSION.into(), kind: kind.into(), len };
        [preamble.as_bytes(), &body].concat()
    }

    /// Reads the bytes that have come so far: `None` while they could still become a greeting.
    pub fn decode(bytes: &[u8]) -> Result<Option<Self>> {
        let start = &bytes[..bytes.len().min(MAGIC.len())];
        if !MAGIC.starts_with(start) {
            let start = start.escape_ascii();
            return Err(damaged(format!(
                "the other side is not bellpull: it began with \"{start}\""
            )));
        }
        let Ok((preamble, rest)) = Preamble::read_from_prefix(bytes) else { return Ok(None) };
        let (version, len) = (preamble.version.get(), usize::from(preamble.len.get()));
        if version != VERSION {
            return Err(damaged(format!(
                "the two sides speak wire versions {version} and {VERSION}"
            )));
        }
        if len > MAX_BODY {
            return Err(damaged(format!(
                "a greeting of {len} bytes, over the limit of {MAX_BODY}"
            )));
        }
        let Some(body) = rest.get(..len) else { return Ok(None) };
        match (preamble.kind.get(), Terms::read_from_prefix(body)) {
            (REFUSAL, _) => Ok(Some(Self::Refusal(String::from_utf8_lossy(body).into()))),
            (RC, Ok((terms, address))) if terms.are_workable() => {
                Ok(Some(Self::Rc { terms, address: address.into() }))
            }
            (RC, _) => Err(damaged("a greeting with damaged terms")),
            (kind, _) => Err(damaged(format!("a greeting for an unknown transport ({kind})"))),
        }
    }
}

impl Terms {
    fn are_workable(&self) -> bool {
        self.window.get() >= MIN_WINDOW
            && self.max_frame.get() as usize >= MIN_FRAME
            && self.max_request.get() >= self.max_frame.get()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Greeting {
        let terms =
            Terms { window: MIN_WINDOW.into(), max_frame: 512.into(), max_request: 512.into() };
        Greeting::Rc { terms, address: vec![1, 2, 3] }
    }

    #[test]
    fn a_greeting_may_come_a_byte_at_a_time() {
        let bytes = sample().encode();
        for len in 0..bytes.len() {
            assert_eq!(Greeting::decode(&bytes[..len]), Ok(None));
        }
        assert_eq!(Greeting::decode(&bytes), Ok(Some(sample())));
    }

    #[test]
    fn strangers_and_damage_are_named_at_once() {
        let damage = |at: usize, byte| {
            let mut bytes = sample().encode();
            bytes[at] = byte;
            Greeting::decode(&bytes).unwrap_err().to_string()
        };
        assert!(Greeting::decode(b"GET").unwrap_err().to_string().contains("began with \"GET\""));
        assert!(damage(8, 2).contains("versions 2 and 1"));
        assert!(damage(10, 9).contains("unknown transport (9)"));
        assert!(damage(13, 9).contains("over the limit"));
        assert!(damage(15, 0).contains("damaged terms"));
    }

    #[test]
    fn a_long_refusal_is_cut_between_characters() {
        let bytes = Greeting::Refusal("€".repeat(1000)).encode();
        assert_eq!(Greeting::decode(&bytes), Ok(Some(Greeting::Refusal("€".repeat(341)))));
    }
}
