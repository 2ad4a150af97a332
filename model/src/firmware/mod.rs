//! The firmware: what each command checks and does.

mod capabilities;
mod cq;
mod dct;
mod domains;
mod eq;
mod legacy_srq;
mod lifecycle;
mod mkey;
mod multicast;
pub(crate) mod objects;
mod pages;
pub(crate) mod port;
mod port_commands;
mod qp;
mod qp_state;
mod rings;
mod srq;

use bellpull_caps::profile::Profile;
use bellpull_driver::format::{self, cmd_status, mbox_in, opcode};

use crate::device::Device;
use crate::stock;
use capabilities::Capabilities;
use lifecycle::Phase;
use pages::Pages;

pub(crate) const MELLANOX_OUI: u32 = 0x02c9;
pub(crate) const MELLANOX_PCI_VENDOR: u32 = 0x15b3;

/// A command being run. Its output starts as zeros.
pub(crate) struct Command<'a> {
    pub opcode: u16,
    pub op_mod: u32,
    /// The user context that it runs in; 0 is the kernel's.
    pub uid: u32,
    pub input: &'a [u8],
    pub output: &'a mut [u8],
}

impl<'a> Command<'a> {
    pub fn new(input: &'a [u8], output: &'a mut [u8]) -> Self {
        let opcode = mbox_in::OPCODE.get(input) as u16;
        Self {
            opcode,
            op_mod: mbox_in::OP_MOD.get(input),
            uid: mbox_in::UID.get(input),
            input,
            output,
        }
    }

    pub fn check_lengths(&self, layouts: &format::Command) -> Outcome {
        let whole = self.input.len() >= layouts.input.bytes();
        require(whole, cmd_status::BAD_INP_LEN_ERR, "the input is shorter than its layout")?;
        // A query may ask for less than all, but a new object's number must fit.
        let least = layouts.output.bytes().min(format::mbox_out::BYTES);
        require(self.output.len() >= least, cmd_status::BAD_OUTP_LEN_ERR, "the output is too short")
    }
}

/// Why a command was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Refusal {
    pub status: u8,
    pub reason: &'static str,
}

pub(crate) type Outcome<T = ()> = Result<T, Refusal>;

impl Refusal {
    pub const fn new(status: u8, reason: &'static str) -> Self {
        Self { status, reason }
    }

    pub const fn parameter(reason: &'static str) -> Self {
        Self::new(cmd_status::BAD_PARAM_ERR, reason)
    }

    /// Real syndromes are unpublished, and name the check that failed. Ours is a hash of its reason.
    pub fn syndrome(self) -> u32 {
        crc32fast::hash(self.reason.as_bytes()) >> 8
    }
}

/// Refuses with `status` unless `holds`.
pub(crate) fn require(holds: bool, status: u8, reason: &'static str) -> Outcome {
    if holds { Ok(()) } else { Err(Refusal::new(status, reason)) }
}

/// Refuses with "bad parameter" unless `holds`.
pub(crate) fn check(holds: bool, reason: &'static str) -> Outcome {
    require(holds, cmd_status::BAD_PARAM_ERR, reason)
}

/// The firmware's own state, apart from objects and the port.
pub(crate) struct Firmware {
    phase: Phase,
    issi: u32,
    pages: Pages,
    capabilities: Capabilities,
}

impl Firmware {
    pub fn new(profile: &Profile) -> Self {
        let capabilities = Capabilities::new(profile);
        Self { phase: Phase::Disabled, issi: 0, pages: Pages::default(), capabilities }
    }
}

pub(crate) type Handler = fn(&mut Device, &mut Command<'_>) -> Outcome;

/// The handler of a command that the core knows, and the earliest phase in which it runs.
fn handler(opcode: u16) -> Option<(Phase, Handler)> {
    use opcode::*;
    let early: Option<Handler> = match opcode {
        ENABLE_HCA => return Some((Phase::Disabled, lifecycle::enable)),
        DISABLE_HCA => Some(lifecycle::disable),
        QUERY_ISSI => Some(lifecycle::query_issi),
        SET_ISSI => Some(lifecycle::set_issi),
        INIT_HCA => Some(lifecycle::init),
        QUERY_ADAPTER => Some(lifecycle::query_adapter),
        NOP => Some(|_, _| Ok(())),
        QUERY_PAGES => Some(pages::query),
        MANAGE_PAGES => Some(pages::manage),
        QUERY_HCA_CAP => Some(capabilities::query),
        SET_HCA_CAP => Some(capabilities::set),
        ACCESS_REG => Some(port_commands::access_register),
        _ => None,
    };
    let late = || object_handler(opcode).or_else(|| port_commands::handler(opcode));
    early.map(|run| (Phase::Enabled, run)).or_else(|| Some((Phase::Running, late()?)))
}

fn object_handler(opcode: u16) -> Option<Handler> {
    use opcode::*;
    Some(match opcode {
        TEARDOWN_HCA => lifecycle::teardown,
        CREATE_UCTX => domains::create_uctx,
        DESTROY_UCTX => domains::destroy_uctx,
        CREATE_UMEM => domains::create_umem,
        DESTROY_UMEM => domains::destroy_umem,
        ALLOC_UAR => domains::alloc_uar,
        DEALLOC_UAR => domains::dealloc_uar,
        ALLOC_PD => domains::alloc_pd,
        DEALLOC_PD => domains::dealloc_pd,
        CREATE_EQ => eq::create,
        QUERY_EQ => eq::query,
        DESTROY_EQ => eq::destroy,
        CREATE_CQ => cq::create,
        QUERY_CQ => cq::query,
        MODIFY_CQ => cq::modify,
        DESTROY_CQ => cq::destroy,
        CREATE_MKEY => mkey::create,
        QUERY_MKEY => mkey::query,
        DESTROY_MKEY => mkey::destroy,
        QUERY_SPECIAL_CONTEXTS => mkey::query_special,
        CREATE_RMP => srq::create,
        QUERY_RMP => srq::query,
        MODIFY_RMP => srq::modify,
        DESTROY_RMP => srq::destroy,
        CREATE_SRQ => legacy_srq::create,
        QUERY_SRQ => legacy_srq::query,
        ARM_RQ => legacy_srq::arm,
        DESTROY_SRQ => legacy_srq::destroy,
        CREATE_QP => qp::create,
        QUERY_QP => qp::query,
        DESTROY_QP => qp::destroy,
        RST2INIT_QP | INIT2INIT_QP | INIT2RTR_QP | RTR2RTS_QP | RTS2RTS_QP | SQERR2RTS_QP
        | SQD_RTS_QP => qp_state::advance,
        CREATE_DCT => dct::create,
        QUERY_DCT => dct::query,
        ARM_DCT_FOR_KEY_VIOLATION => dct::arm,
        DRAIN_DCT => dct::drain,
        DESTROY_DCT => dct::destroy,
        ATTACH_TO_MCG => multicast::attach,
        DETACH_FROM_MCG => multicast::detach,
        TO_ERR_QP => qp_state::to_error,
        TO_RST_QP => qp_state::to_reset,
        _ => return None,
    })
}

impl Device {
    pub(crate) fn execute(&mut self, command: &mut Command<'_>) -> Outcome {
        use cmd_status::*;
        let known = handler(command.opcode);
        let earliest = known.map_or(Phase::Running, |(phase, _)| phase);
        require(self.firmware.phase >= earliest, BAD_SYS_STATE_ERR, "too early in the bring-up")?;
        // This one command names a user context where the others say whose they are.
        if command.opcode != opcode::DESTROY_UCTX {
            self.objects.check_context(command.uid)?;
        }
        let Some((_, run)) = known else { return stock::execute(self, command) };
        if let Some(layouts) = format::Command::find(command.opcode) {
            command.check_lengths(layouts)?;
        }
        legacy_srq::check_issi(self, command.opcode)?;
        self.check_pages(command.opcode)?;
        run(self, command)?;
        self.offer_spare_pages(command.opcode);
        Ok(())
    }
}
