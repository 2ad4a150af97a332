//! What became of a work request.

use std::fmt::{self, Write};

use bellpull_driver::error::Code;
use bellpull_driver::format::{Be32, Be64, causes, cqe, cqe_opcode, cqe_syndrome, wqe_opcode};

use crate::{Error, ErrorKind, Result};

/// What a work request did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operation {
    /// A send, with or without immediate data.
    Send,
    /// A write, with or without immediate data.
    Write,
    /// A read.
    Read,
    /// A fetch-add or a compare-swap.
    Atomic,
    /// The binding or invalidation of an indirect key.
    Key,
    /// A receive that took a send, or that failed.
    Recv,
    /// A receive that was used up by a write with immediate data. Its ranges are untouched.
    RecvWrite,
    /// A request whose kind the card did not tell.
    Other,
}

/// A copy of one completion entry.
#[derive(Clone, Copy)]
pub struct Completion {
    pub(super) id: u64,
    pub(super) timestamp: Be64,
    pub(super) label: u32,
    pub(super) len: usize,
    pub(super) immediate: Be32,
    pub(super) opcode_qpn: u32,
    pub(super) flags_source: Be32,
    pub(super) op_own: u8,
}

impl Completion {
    /// The label of a completion whose queue pair is gone.
    pub const NO_LABEL: u32 = u32::MAX;

    /// The id that the request was posted with.
    #[inline]
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The label of its queue pair. A shared receive that a destroyed queue pair had taken comes
    /// back as flushed, with [`NO_LABEL`](Self::NO_LABEL).
    #[inline]
    pub fn label(&self) -> u32 {
        self.label
    }

    #[inline]
    fn opcode(&self) -> u8 {
        self.op_own >> cqe::OPCODE_SHIFT
    }

    /// Whether the request succeeded. After a failure, only the id, label and operation are
    /// meaningful, and the queue pair flushes all its other requests.
    #[inline]
    pub fn is_ok(&self) -> bool {
        self.opcode() < cqe_opcode::REQ_ERR
    }

    /// Whether this is the completion of a receive.
    #[inline]
    pub fn is_recv(&self) -> bool {
        !matches!(self.opcode(), cqe_opcode::REQ | cqe_opcode::REQ_ERR)
    }

    /// What the request did.
    #[inline]
    pub fn operation(&self) -> Operation {
        match (self.opcode(), (self.opcode_qpn >> cqe::WQE_OPCODE_SHIFT) as u8) {
            (cqe_opcode::RESP_WR_IMM, _) => Operation::RecvWrite,
            _ if self.is_recv() => Operation::Recv,
            (_, wqe_opcode::SEND | wqe_opcode::SEND_IMM) => Operation::Send,
            (_, wqe_opcode::RDMA_WRITE | wqe_opcode::RDMA_WRITE_IMM) => Operation::Write,
            (_, wqe_opcode::RDMA_READ) => Operation::Read,
            (_, wqe_opcode::ATOMIC_CS | wqe_opcode::ATOMIC_FA) => Operation::Atomic,
            (_, wqe_opcode::UMR) => Operation::Key,
            _ => Operation::Other,
        }
    }

    /// The bytes that a receive or a read took. A datagram's count includes
    /// [`UdQp::HEADER`](crate::UdQp::HEADER).
    #[inline]
    #[expect(clippy::len_without_is_empty, reason = "a completion is no collection")]
    pub fn len(&self) -> usize {
        self.len
    }

    /// The immediate data that came with a receive.
    #[inline]
    pub fn immediate(&self) -> Option<u32> {
        matches!(self.opcode(), cqe_opcode::RESP_WR_IMM | cqe_opcode::RESP_SEND_IMM)
            .then(|| self.immediate.get())
    }

    /// The number of the queue pair that sent a datagram.
    #[inline]
    pub fn source_qpn(&self) -> u32 {
        self.flags_source.get() & cqe::NUMBER_MASK
    }

    /// When the card completed it, in ticks of its own clock: see
    /// [`Device::ticks_to_duration`](crate::Device::ticks_to_duration). Through libibverbs it is 0.
    #[inline]
    pub fn timestamp(&self) -> u64 {
        self.timestamp.get()
    }

    /// The syndrome and the vendor's code of a failure.
    #[inline]
    pub fn syndrome(&self) -> Option<(u8, u8)> {
        // An error entry has them where another has the end of its timestamp.
        let [.., vendor, syndrome] = self.timestamp.to_bytes();
        (!self.is_ok()).then_some((syndrome, vendor))
    }

    /// Whether this is a receive that the sender gave up part way, which harms nothing else.
    #[doc(hidden)]
    pub fn is_abandoned(&self) -> bool {
        self.is_recv() && matches!(self.syndrome(), Some((cqe_syndrome::REMOTE_ABORTED_ERR, _)))
    }

    /// Success, or the failure in words with its likely causes. The kind is `Cancelled` for a
    /// request that was flushed after an earlier one failed, and `Unreachable` when the peer did
    /// not answer.
    #[inline]
    pub fn result(&self) -> Result<()> {
        match self.syndrome() {
            None => Ok(()),
            Some((syndrome, vendor)) => {
                Err(failure(self.operation(), self.opcode_qpn & cqe::NUMBER_MASK, syndrome, vendor))
            }
        }
    }
}

impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completion")
            .field("id", &self.id)
            .field("label", &self.label)
            .field("operation", &self.operation())
            .field("len", &self.len)
            .field("immediate", &self.immediate())
            .field("result", &self.result())
            .finish_non_exhaustive()
    }
}

const _: () = {
    use std::mem::offset_of;

    use bellpull_driver::format::{Cqe, ErrorCqe};
    assert!(offset_of!(ErrorCqe, vendor_err_synd) == offset_of!(Cqe, timestamp) + 6);
    assert!(offset_of!(ErrorCqe, syndrome) == offset_of!(Cqe, timestamp) + 7);
};

#[cold]
fn failure(operation: Operation, qpn: u32, syndrome: u8, vendor: u8) -> Error {
    let what = match operation {
        Operation::Send => "a send",
        Operation::Write => "a write",
        Operation::Read => "a read",
        Operation::Atomic => "an atomic",
        Operation::Key => "a change of key",
        Operation::Recv | Operation::RecvWrite => "a receive",
        Operation::Other => "a request",
    };
    let words = cqe_syndrome::words(syndrome).unwrap_or("unknown error");
    let mut text = format!(
        "{what} on QP {qpn:#x} failed: {words} (syndrome {syndrome:#04x}, vendor code {vendor:#04x})"
    );
    let causes = causes::of_completion(syndrome, vendor);
    if !causes.is_empty() {
        let _ = write!(text, ". Likely: {}", causes.join("; or "));
    }
    let kind = match syndrome {
        cqe_syndrome::WR_FLUSH_ERR => ErrorKind::Cancelled,
        cqe_syndrome::TRANSPORT_RETRY_EXC_ERR => ErrorKind::Unreachable,
        _ => ErrorKind::Device,
    };
    Error::with_code(kind, Code::Completion { syndrome, vendor }, text)
}
