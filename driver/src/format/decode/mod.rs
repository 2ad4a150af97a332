//! Turns commands and work requests back into named fields.
//!
//! Any bytes will do. Fields that are zero are left out. A set bit that no row covers appears as
//! `unnamed_at_OFFSET`, with the bit offset of its word, so two inputs that decode alike are alike.

mod mailbox;
mod request;

use std::fmt;

pub use mailbox::{answer, command};
pub use request::{Queue, receive, send};

use super::field::{part, read_bits, write_bits};
use super::{Kind, Layout};

/// What a field holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Number(u64),
    Bytes(Vec<u8>),
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Number(number) => write!(f, "{number:#x}"),
            Value::Bytes(bytes) => bytes.iter().try_for_each(|byte| write!(f, "{byte:02x}")),
        }
    }
}

/// A command, an answer or a work request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decoded {
    /// The opcode's name, or its number where it has none.
    pub name: String,
    /// Each field by its path, such as `qpc.primary_address_path.rlid` or `pas[2]`.
    pub fields: Vec<(String, Value)>,
}

impl fmt::Display for Decoded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.fields.iter().try_for_each(|(path, value)| write!(f, " {path}={value}"))
    }
}

/// Takes fields out of a copy of the input, so that what remains has no name. Offsets are in bits.
struct Reader {
    rest: Vec<u8>,
    fields: Vec<(String, Value)>,
}

impl Reader {
    fn new(bytes: &[u8]) -> Self {
        Self { rest: bytes.to_vec(), fields: Vec::new() }
    }

    fn bits(&self) -> usize {
        self.rest.len() * 8
    }

    /// Takes a number without listing it.
    fn take(&mut self, offset: usize, width: usize) -> u64 {
        let number = read_bits(&self.rest, offset, width);
        write_bits(&mut self.rest, offset, width, 0);
        number
    }

    fn note(&mut self, path: impl fmt::Display, number: u64) -> u64 {
        if number != 0 {
            self.fields.push((path.to_string(), Value::Number(number)));
        }
        number
    }

    fn number(&mut self, path: impl fmt::Display, offset: usize, width: usize) -> u64 {
        let number = self.take(offset, width);
        self.note(path, number)
    }

    fn bytes(&mut self, path: impl fmt::Display, offset: usize, width: usize) {
        let bytes = part(&self.rest, offset / 8, width / 8).to_vec();
        if bytes.iter().any(|&byte| byte != 0) {
            self.rest[offset / 8..][..bytes.len()].fill(0);
            self.fields.push((path.to_string(), Value::Bytes(bytes)));
        }
    }

    /// A number if it can be one.
    fn value(&mut self, path: impl fmt::Display, offset: usize, width: usize) {
        if matches!(width, 8 | 16 | 32 | 64) {
            self.number(path, offset, width);
        } else {
            self.bytes(path, offset, width);
        }
    }

    fn array(&mut self, path: &str, offset: usize, width: usize) {
        for (index, at) in (offset..self.bits()).step_by(width).enumerate() {
            self.value(format_args!("{path}[{index}]"), at, width);
        }
    }

    fn layout(&mut self, prefix: &str, start: usize, layout: &Layout) {
        for row in layout.rows {
            let (path, offset) = (format!("{prefix}{}", row.name), start + row.place.offset);
            match row.place.kind {
                Kind::Number => drop(self.number(path, offset, row.place.width)),
                Kind::Bytes => self.bytes(path, offset, row.place.width),
                Kind::Nested(inner) => self.layout(&(path + "."), offset, inner),
                Kind::Array => self.array(&path, offset, row.place.width),
            }
        }
    }

    fn finish(mut self, name: String) -> Decoded {
        for offset in (0..self.bits()).step_by(32) {
            self.number(format_args!("unnamed_at_{offset:#x}"), offset, 32);
        }
        Decoded { name, fields: self.fields }
    }
}

#[cfg(test)]
mod tests;
