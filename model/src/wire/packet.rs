//! InfiniBand transport headers, from the BTH to the payload's padding.
//!
//! The layouts are those of the kernel's `rxe_hdr.h`, and the opcodes those of `ib_pack.h`.
//! DC's are not public: it has RC's operations in the manufacturer's range, and a header of our own.

use super::Psn;

/// The largest payload of one packet.
pub const MAX_PAYLOAD: usize = 4096;
/// The base transport header's size.
pub const BTH_LEN: usize = 12;
/// The largest packet: a full payload behind the longest headers.
pub const MAX_PACKET: usize = MAX_PAYLOAD + 64;

/// The top three bits of an opcode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Transport {
    #[default]
    Rc = 0x00,
    Uc = 0x20,
    Ud = 0x60,
    Dc = 0xc0,
}

/// What a packet is part of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Operation {
    #[default]
    Send,
    Write,
    Read,
    CompareSwap,
    FetchAdd,
    ReadResponse,
    Ack,
    AtomicAck,
}

impl Operation {
    pub fn is_response(self) -> bool {
        matches!(self, Self::ReadResponse | Self::Ack | Self::AtomicAck)
    }
}

/// What the word after the other headers means, in a message's last packet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tail {
    #[default]
    None,
    Immediate,
    Invalidate,
}

/// The low five bits of each opcode: operation, first, last, tail.
const OPCODES: [(u8, Operation, bool, bool, Tail); 23] = {
    use Operation::*;
    [
        (0x00, Send, true, false, Tail::None),
        (0x01, Send, false, false, Tail::None),
        (0x02, Send, false, true, Tail::None),
        (0x03, Send, false, true, Tail::Immediate),
        (0x04, Send, true, true, Tail::None),
        (0x05, Send, true, true, Tail::Immediate),
        (0x06, Write, true, false, Tail::None),
        (0x07, Write, false, false, Tail::None),
        (0x08, Write, false, true, Tail::None),
        (0x09, Write, false, true, Tail::Immediate),
        (0x0a, Write, true, true, Tail::None),
        (0x0b, Write, true, true, Tail::Immediate),
        (0x0c, Read, true, true, Tail::None),
        (0x0d, ReadResponse, true, false, Tail::None),
        (0x0e, ReadResponse, false, false, Tail::None),
        (0x0f, ReadResponse, false, true, Tail::None),
        (0x10, ReadResponse, true, true, Tail::None),
        (0x11, Ack, true, true, Tail::None),
        (0x12, AtomicAck, true, true, Tail::None),
        (0x13, CompareSwap, true, true, Tail::None),
        (0x14, FetchAdd, true, true, Tail::None),
        (0x16, Send, false, true, Tail::Invalidate),
        (0x17, Send, true, true, Tail::Invalidate),
    ]
};
const OPERATION_MASK: u8 = 0x1f;
const SOLICITED: u8 = 0x80;
const MIGRATED: u8 = 0x40;
const PAD_SHIFT: u8 = 4;
const VERSION_MASK: u8 = 0x0f;
const ACK_REQUEST: u32 = 1 << 31;
const CLOSES: u32 = 1 << 31;
const NUMBER_MASK: u32 = 0xff_ffff;

/// What an acknowledgement says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verdict {
    #[default]
    Ack,
    /// Receiver not ready, with the code of the pause that it asks for.
    NotReady(u8),
    OutOfSequence,
    InvalidRequest,
    AccessError,
    OperationError,
}

impl Verdict {
    fn encode(self) -> u8 {
        match self {
            // All ones in the credit field: no end-to-end flow control.
            Self::Ack => 0x1f,
            Self::NotReady(timer) => 0x20 | timer & 0x1f,
            Self::OutOfSequence => 0x60,
            Self::InvalidRequest => 0x61,
            Self::AccessError => 0x62,
            Self::OperationError => 0x63,
        }
    }

    fn decode(syndrome: u8) -> Option<Self> {
        Some(match syndrome {
            0x00..=0x1f => Self::Ack,
            0x20..=0x3f => Self::NotReady(syndrome & 0x1f),
            0x60 => Self::OutOfSequence,
            0x61 => Self::InvalidRequest,
            0x62 => Self::AccessError,
            0x63 => Self::OperationError,
            _ => return None,
        })
    }
}

/// What follows the BTH of every DC packet, in both directions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DcHeader {
    /// The packet only tells that its session is over.
    pub closes: bool,
    /// The initiator's QP number.
    pub initiator: u32,
    pub session: u64,
    /// The access key that the initiator presents.
    pub key: u64,
}

/// Every transport header of one packet. Fields of headers that it lacks are ignored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    pub transport: Transport,
    pub operation: Operation,
    pub first: bool,
    pub last: bool,
    pub solicited: bool,
    pub ack_request: bool,
    pub pkey: u16,
    pub qpn: u32,
    pub psn: Psn,
    // DETH
    pub qkey: u32,
    pub source_qpn: u32,
    pub dc: DcHeader,
    // RETH and AtomicETH
    pub address: u64,
    pub rkey: u32,
    pub length: u32,
    pub swap_add: u64,
    pub compare: u64,
    // AETH and AtomicAckETH
    pub verdict: Verdict,
    pub msn: u32,
    pub original: u64,
    // ImmDt or IETH
    pub tail: Tail,
    pub tail_value: u32,
}

impl Header {
    fn has_reth(&self) -> bool {
        self.first && matches!(self.operation, Operation::Write | Operation::Read)
    }

    fn has_atomic_eth(&self) -> bool {
        matches!(self.operation, Operation::CompareSwap | Operation::FetchAdd)
    }

    fn has_aeth(&self) -> bool {
        self.operation.is_response() && (self.first || self.last)
    }

    /// Writes the headers of a packet with `payload` bytes, and says where those go.
    pub fn encode(&self, payload: usize, packet: &mut [u8; MAX_PACKET]) -> usize {
        let shape = (self.operation, self.first, self.last, self.tail);
        let row = OPCODES.iter().find(|row| (row.1, row.2, row.3, row.4) == shape);
        debug_assert!(row.is_some(), "no opcode for {shape:?}");
        let opcode = self.transport as u8 | row.map_or(OPERATION_MASK, |row| row.0);
        let pad = (payload.next_multiple_of(4) - payload) as u8;
        let solicited = if self.solicited { SOLICITED } else { 0 };
        let ack_request = if self.ack_request { ACK_REQUEST } else { 0 };

        let mut out = Writer { packet, at: 0 };
        out.put([opcode, solicited | MIGRATED | pad << PAD_SHIFT]);
        out.put(self.pkey.to_be_bytes());
        out.put((self.qpn & NUMBER_MASK).to_be_bytes());
        out.put((ack_request | self.psn.get()).to_be_bytes());
        if self.transport == Transport::Ud {
            out.put(self.qkey.to_be_bytes());
            out.put((self.source_qpn & NUMBER_MASK).to_be_bytes());
        }
        if self.transport == Transport::Dc {
            let closes = if self.dc.closes { CLOSES } else { 0 };
            out.put((closes | self.dc.initiator & NUMBER_MASK).to_be_bytes());
            out.put(self.dc.session.to_be_bytes());
            out.put(self.dc.key.to_be_bytes());
        }
        if self.has_reth() || self.has_atomic_eth() {
            out.put(self.address.to_be_bytes());
            out.put(self.rkey.to_be_bytes());
        }
        if self.has_reth() {
            out.put(self.length.to_be_bytes());
        }
        if self.has_atomic_eth() {
            out.put(self.swap_add.to_be_bytes());
            out.put(self.compare.to_be_bytes());
        }
        if self.has_aeth() {
            let syndrome = u32::from(self.verdict.encode());
            out.put((syndrome << 24 | self.msn & NUMBER_MASK).to_be_bytes());
        }
        if self.operation == Operation::AtomicAck {
            out.put(self.original.to_be_bytes());
        }
        if self.tail != Tail::None {
            out.put(self.tail_value.to_be_bytes());
        }
        let at = out.at;
        packet[at + payload..][..usize::from(pad)].fill(0);
        at
    }

    /// Splits a packet into its headers and its payload, unless it is malformed.
    pub fn decode(packet: &[u8]) -> Option<(Self, &[u8])> {
        let mut rest = Reader(packet);
        let [opcode, flags] = rest.take()?;
        let transport = [Transport::Rc, Transport::Uc, Transport::Ud, Transport::Dc]
            .into_iter()
            .find(|&transport| transport as u8 == opcode & !OPERATION_MASK)?;
        let &(_, operation, first, last, tail) =
            OPCODES.iter().find(|row| row.0 == opcode & OPERATION_MASK)?;
        let mut header = Self { transport, operation, first, last, tail, ..Self::default() };
        if flags & VERSION_MASK != 0 || !header.suits_its_transport() {
            return None;
        }
        header.solicited = flags & SOLICITED != 0;
        header.pkey = u16::from_be_bytes(rest.take()?);
        header.qpn = rest.word()? & NUMBER_MASK;
        let sequence = rest.word()?;
        (header.ack_request, header.psn) = (sequence & ACK_REQUEST != 0, Psn::new(sequence));
        header.decode_extensions(&mut rest)?;

        let pad = usize::from(flags >> PAD_SHIFT & 3);
        let payload = rest.0.get(..rest.0.len().checked_sub(pad)?)?;
        let carries_data =
            matches!(operation, Operation::Send | Operation::Write | Operation::ReadResponse);
        let most = if carries_data { MAX_PAYLOAD } else { 0 };
        (rest.0.len() % 4 == 0 && payload.len() <= most).then_some((header, payload))
    }

    fn suits_its_transport(&self) -> bool {
        let plain = self.tail != Tail::Invalidate;
        match self.transport {
            Transport::Rc | Transport::Dc => true,
            Transport::Uc => plain && matches!(self.operation, Operation::Send | Operation::Write),
            Transport::Ud => plain && self.operation == Operation::Send && self.first && self.last,
        }
    }

    fn decode_extensions(&mut self, rest: &mut Reader<'_>) -> Option<()> {
        if self.transport == Transport::Ud {
            self.qkey = rest.word()?;
            self.source_qpn = rest.word()? & NUMBER_MASK;
        }
        if self.transport == Transport::Dc {
            let word = rest.word()?;
            self.dc = DcHeader {
                closes: word & CLOSES != 0,
                initiator: word & NUMBER_MASK,
                session: u64::from_be_bytes(rest.take()?),
                key: u64::from_be_bytes(rest.take()?),
            };
        }
        if self.has_reth() || self.has_atomic_eth() {
            self.address = u64::from_be_bytes(rest.take()?);
            self.rkey = rest.word()?;
        }
        if self.has_reth() {
            self.length = rest.word()?;
        }
        if self.has_atomic_eth() {
            self.swap_add = u64::from_be_bytes(rest.take()?);
            self.compare = u64::from_be_bytes(rest.take()?);
        }
        if self.has_aeth() {
            let word = rest.word()?;
            (self.verdict, self.msn) = (Verdict::decode((word >> 24) as u8)?, word & NUMBER_MASK);
        }
        if self.operation == Operation::AtomicAck {
            self.original = u64::from_be_bytes(rest.take()?);
        }
        if self.tail != Tail::None {
            self.tail_value = rest.word()?;
        }
        Some(())
    }
}

struct Writer<'a> {
    packet: &'a mut [u8; MAX_PACKET],
    at: usize,
}

impl Writer<'_> {
    fn put<const N: usize>(&mut self, bytes: [u8; N]) {
        self.packet[self.at..self.at + N].copy_from_slice(&bytes);
        self.at += N;
    }
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*bytes)
    }

    fn word(&mut self) -> Option<u32> {
        self.take().map(u32::from_be_bytes)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn whatever_decodes_encodes_to_the_same_packet(
            opcode in 0u8..0xe0,
            flags in prop::sample::select(vec![0u8, 0x10, 0x20, 0xb0, 0x01]),
            rest in prop::collection::vec(any::<u8>(), 0..64),
        ) {
            crate::fuzz::packet(&[&[opcode, flags], &rest[..]].concat());
        }
    }
}
