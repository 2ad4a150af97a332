//! A card driven directly, as a PCI function.

mod card;
mod completions;
mod dma;
mod ethernet;
mod events;
mod firmware;
mod function;
mod health;
mod infiniband;
mod life;
mod objects;
mod pages;
mod queue;
mod settings;
#[cfg(test)]
mod tests;
mod wait;

pub use card::PciCard;
pub use function::{InterruptHandler, PciFunction};
pub use settings::Settings;

use crate::error::{Code, Error};

/// Whether firmware answered a command with a no, and so did nothing. After any other failure
/// the command may yet take effect.
fn is_refusal(error: &Error) -> bool {
    matches!(error.code(), Some(Code::Command { .. }))
}
