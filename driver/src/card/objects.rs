//! The objects that a card holds, and what it takes to make them.

use std::ptr::NonNull;
use std::sync::Arc;

use super::{EventChannel, Path};
use crate::memory::Block;

/// What an [`Object`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ObjectKind {
    /// A protection domain.
    Pd,
    /// A doorbell page.
    Uar,
    /// A memory key, direct or indirect.
    Mkey,
    /// A completion queue.
    Cq,
    /// A shared receive queue.
    Srq,
    /// A queue pair.
    Qp,
    /// A DC target.
    Dct,
}

/// An object on a card. Dropping this does nothing: see [`Card::destroy`](super::Card::destroy).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Object {
    /// What it is.
    pub kind: ObjectKind,
    /// The card's number for it: the pdn, UAR index, whole 32-bit key, cqn, srqn, qpn or dctn.
    pub number: u32,
}

/// How a send queue tells the card of new requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Doorbell {
    /// A write-combining page, to which a lone request is copied whole.
    BlueFlame,
    /// A non-cached page, which takes one 8-byte store; the card then fetches the request.
    NonCached,
}

/// A doorbell register that belongs to one thread.
#[derive(Debug)]
pub struct Uar {
    /// The card's object.
    pub object: Object,
    /// The register, valid until the object is destroyed.
    pub register: NonNull<u8>,
    /// How its page is mapped.
    pub doorbell: Doorbell,
}

/// The rights that a memory key gives, besides reading by the local card.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Access {
    /// The local card may write: receives, and the results of reads and atomics.
    pub local_write: bool,
    /// A peer may read.
    pub remote_read: bool,
    /// A peer may write.
    pub remote_write: bool,
    /// A peer may use atomics.
    pub remote_atomic: bool,
}

/// Whether the card's writes through a key may pass one another on the PCIe bus.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// They reach memory in the order in which the card made them.
    Strict,
    /// They may not, and only a completion tells that all have landed.
    Relaxed,
}

/// The memory of one queue: its entries, then its doorbell record.
#[derive(Clone, Debug)]
pub struct Ring {
    /// Page-aligned memory, already initialised, with the entries at its start.
    pub memory: Arc<Block>,
    /// How many bytes of entries the card sees.
    pub len: usize,
    /// Where in `memory` the doorbell record is; a multiple of 64.
    pub record_offset: usize,
}

/// A completion queue to make.
#[derive(Clone, Debug)]
pub struct CqSpec {
    /// Its memory.
    pub ring: Ring,
    /// The logarithm of its number of entries.
    pub log_entries: u8,
    /// 64 or 128.
    pub entry_size: u32,
    /// The page through which it is armed. Kernels before 5.7 put a page of their own here.
    pub uar: Object,
    /// Where its completion events go. Without a channel it must not be armed.
    pub events: Option<Arc<dyn EventChannel>>,
}

/// A shared receive queue to make: a linked list, each entry a next segment and data segments.
#[derive(Clone, Debug)]
pub struct SrqSpec {
    /// Its memory.
    pub ring: Ring,
    /// Its protection domain.
    pub pd: Object,
    /// The logarithm of its number of entries, counting the one that is never posted.
    pub log_entries: u8,
    /// The logarithm of an entry's size in bytes; at least 5.
    pub log_stride: u8,
}

/// A queue pair's transport.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    /// Reliable connection.
    Rc {
        /// What the peer may do, given a key that also allows it.
        access: Access,
    },
    /// Unreliable datagram. It takes [`Receives::Own`] or none, because the kernel makes it and
    /// cannot name a shared queue made through DevX, and it never scatters to the CQE.
    Ud {
        /// The key that a datagram must carry to be accepted; the top bit is for root alone.
        qkey: u32,
    },
    /// The initiator of DC. It receives nothing, yet it takes [`Receives::Shared`], because Linux
    /// and UCX name a shared queue in every one.
    Dci,
}

/// Where a queue pair's receives come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Receives {
    /// It takes none.
    None,
    /// A shared receive queue.
    Shared(Object),
    /// A cyclic ring of its own, which comes before the send ring in its memory.
    Own {
        /// The logarithm of the number of entries.
        log_entries: u8,
        /// The logarithm of an entry's size in bytes; at least 4.
        log_stride: u8,
    },
}

/// A queue pair to make.
#[derive(Clone, Debug)]
pub struct QpSpec {
    /// Its memory.
    pub ring: Ring,
    /// Its transport.
    pub service: Service,
    /// Its protection domain.
    pub pd: Object,
    /// Its doorbell register.
    pub uar: Object,
    /// Where its sends and receives complete.
    pub cq: Object,
    /// The logarithm of the number of basic blocks in its send ring.
    pub log_send_blocks: u8,
    /// Where its receives come from.
    pub receives: Receives,
    /// Its port, numbered from 1.
    pub port: u8,
    /// The index of its partition key in the port's table.
    pub pkey_index: u16,
    /// Whether small payloads arrive inside completion entries: receives, and the results of
    /// signalled reads and atomics. The CQ's entry size decides between 32 and 64 bytes.
    pub scatter_to_cqe: bool,
}

/// The other end of an RC queue pair, and how to treat it. Timers are in InfiniBand's encodings.
#[derive(Clone, Debug)]
pub struct Connection {
    /// The way there.
    pub path: Path,
    /// The path MTU in bytes: a power of two from 256 to 4096.
    pub mtu: u32,
    /// The peer's queue pair.
    pub remote_qpn: u32,
    /// The first sequence number that we send.
    pub send_psn: u32,
    /// The first sequence number that the peer sends.
    pub recv_psn: u32,
    /// Most reads and atomics outstanding as requester; a power of two.
    pub reads_out: u32,
    /// Most reads and atomics outstanding as responder; a power of two.
    pub reads_in: u32,
    /// The wait for an acknowledgement: 4.096 µs × 2 to this power.
    pub ack_timeout: u8,
    /// Resends after a time-out, at most 7.
    pub retries: u8,
    /// Resends after "receiver not ready"; 7 means without end.
    pub rnr_retries: u8,
    /// The pause that we ask of a peer when we have no receive posted.
    pub rnr_timer: u8,
}
