//! One command on its way to firmware, and the verdict on its answer.

use std::fmt::Display;

use crate::error::{Code, Error, ErrorKind, Result};
use crate::format::{Command, Field, causes, cmd_status, mbox_in, mbox_out};

/// A command's input mailbox, and the room that its answer needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// The input mailbox. Its `uid` is 0; under DevX the kernel fills that in.
    pub input: Vec<u8>,
    /// The length of the output mailbox.
    pub output_len: usize,
}

impl Request {
    /// The command with this `opcode`, all other fields zero.
    pub fn new(opcode: u16) -> Self {
        let (input_len, output_len) = Command::find(opcode)
            .map_or((mbox_in::BYTES, mbox_out::BYTES), |c| (c.input.bytes(), c.output.bytes()));
        Self { input: vec![0; input_len], output_len }.with(mbox_in::OPCODE, opcode)
    }

    /// The same, with one more field set.
    pub fn with(mut self, field: Field, value: impl Into<u32>) -> Self {
        field.set(&mut self.input, value);
        self
    }

    /// Appends 64-bit `entries` as the array that ends the input.
    pub fn append(&mut self, entries: impl IntoIterator<Item = u64>) {
        self.input.extend(entries.into_iter().flat_map(u64::to_be_bytes));
    }

    /// Its opcode.
    pub fn opcode(&self) -> u16 {
        mbox_in::OPCODE.get(&self.input) as u16
    }

    /// The manual's name for it.
    pub fn name(&self) -> &'static str {
        Command::find(self.opcode()).map_or("a command", |command| command.name)
    }

    /// An error if `output` says that the firmware of `device` refused.
    pub fn check(&self, device: &impl Display, output: &[u8]) -> Result<()> {
        let status = mbox_out::STATUS.get(output) as u8;
        if status == cmd_status::OK {
            return Ok(());
        }
        let syndrome = mbox_out::SYNDROME.get(output);
        let kind = match status {
            cmd_status::LIM_ERR | cmd_status::NO_RES_ERR => ErrorKind::Exhausted,
            cmd_status::INT_ERR => ErrorKind::Device,
            _ => ErrorKind::Refused,
        };
        let text = format!(
            "{device}: {} refused: {} (status {status:#x}, syndrome {syndrome:#x})",
            self.name(),
            cmd_status::words(status).unwrap_or("unknown status"),
        );
        let error = Error::with_code(kind, Code::Command { status, syndrome }, text);
        Err(match causes::of_command(status) {
            [] => error,
            causes => error.hint(format_args!("Usually {}", causes.join(", or "))),
        })
    }
}

/// Sets a field to a value that came from a caller. Setting alone would drop the high bits, and
/// firmware would accept a queue or a peer that nobody meant.
pub(super) fn set_checked(field: Field, bytes: &mut [u8], value: impl Into<u32>) -> Result<()> {
    let value = value.into();
    if value > field.max() {
        return Err(invalid(format!(
            "{} is {value}, over its limit of {}",
            field.name,
            field.max()
        )));
    }
    field.set(bytes, value);
    Ok(())
}

pub(super) fn invalid(text: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, text)
}
