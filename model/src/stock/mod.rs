//! What only stock drivers ask of the card.

use bellpull_driver::format::cmd_status;

use crate::device::Device;
use crate::firmware::{Command, Outcome, Refusal};

/// The state behind those commands. A reset or TEARDOWN_HCA puts it back to its default.
#[derive(Default)]
pub(crate) struct Stock {}

/// Runs a command that the core does not know.
pub(crate) fn execute(_: &mut Device, _: &mut Command<'_>) -> Outcome {
    Err(Refusal::new(cmd_status::BAD_OP_ERR, "unknown command"))
}

/// Reads or writes a register that the core does not know. `data` holds the input, and is the output.
pub(crate) fn access_register(_: &mut Device, _id: u32, _write: bool, _data: &mut [u8]) -> Outcome {
    Err(Refusal::new(cmd_status::BAD_PARAM_ERR, "unknown register"))
}

/// A send doorbell for a number that is no queue pair, with its BlueFlame copy if one came whole.
pub(crate) fn doorbell(_: &mut Device, _uar: u32, _sqn: u32, _copy: Option<&[u8]>) {}
