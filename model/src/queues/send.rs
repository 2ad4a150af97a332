//! Send rings, and the segments of a send WQE.

use bellpull_driver::format::*;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::Failure;
use super::buffer::Buffer;
use super::keys::{Access, Keys};
use crate::host::Dma;

pub(crate) const MAX_SEND_WQE: usize = wqe_size::BB * wqe_size::MAX_WQEBBS;
/// A data segment's count has 31 bits, and zero stands for the value that they cannot hold.
const LONGEST_SEGMENT: u32 = 1 << 31;

const SHORT: Failure = Failure::malformed("the WQE is shorter than its segments");

pub(crate) fn segment_len(segment: &DataSeg) -> u64 {
    match segment.byte_count.get() % LONGEST_SEGMENT {
        0 => LONGEST_SEGMENT.into(),
        len => len.into(),
    }
}

/// Counters count basic blocks, and wrap at 16 bits.
pub(crate) struct SendRing {
    buffer: Buffer,
    record: u64,
    pub blocks: u16,
    /// As last read from the doorbell record.
    pub posted: u16,
    /// The first block of the next WQE to take.
    pub taken: u16,
}

impl SendRing {
    pub fn new(buffer: Buffer, record: u64, blocks: u16) -> Self {
        Self { buffer, record, blocks, posted: 0, taken: 0 }
    }

    /// Reads the doorbell record, and says whether it announces anything new.
    pub fn read_record(&mut self, dma: &Dma) -> bool {
        let posted = dma.read_record(self.record).map_or(self.posted, |word| word as u16);
        self.blocks > 0 && std::mem::replace(&mut self.posted, posted) != posted
    }

    pub fn waiting(&self) -> u16 {
        self.posted.wrapping_sub(self.taken)
    }

    /// Copies the WQE that starts at the block `index`.
    pub fn read(&self, dma: &Dma, index: u16, wqe: &mut Wqe) -> Result<(), Failure> {
        let unreadable = |_| Failure::malformed("the send ring is not open to the card");
        let address = |block: usize| {
            let slot = (usize::from(index) + block) % usize::from(self.blocks);
            self.buffer.address((slot * wqe_size::BB) as u64)
        };
        dma.read(address(0), &mut wqe.bytes[..wqe_size::BB]).map_err(unreadable)?;
        for block in 1..usize::from(wqe.blocks()) {
            let part = &mut wqe.bytes[block * wqe_size::BB..][..wqe_size::BB];
            dma.read(address(block), part).map_err(unreadable)?;
        }
        Ok(())
    }
}

/// A copy of one send WQE.
pub(crate) struct Wqe {
    pub bytes: [u8; MAX_SEND_WQE],
}

/// The segments of a request that goes on the wire.
#[derive(Default)]
pub(crate) struct Segments<'a> {
    pub vector: DatagramSeg,
    pub remote: RaddrSeg,
    pub atomic: AtomicSeg,
    pub data: Data<'a>,
}

fn take<T: FromBytes + KnownLayout + Immutable>(rest: &mut &[u8]) -> Result<T, Failure> {
    let (segment, after) = T::read_from_prefix(rest).map_err(|_| SHORT)?;
    *rest = after;
    Ok(segment)
}

impl Wqe {
    pub fn new() -> Self {
        Self { bytes: [0; MAX_SEND_WQE] }
    }

    pub fn control(&self) -> CtrlSeg {
        CtrlSeg::read_from_prefix(&self.bytes).map(|(control, _)| control).unwrap_or_default()
    }

    pub fn opcode(&self) -> u8 {
        (self.control().opmod_idx_opcode.get() & wqe_ctrl::OPCODE_MASK) as u8
    }

    /// Its size as its control segment gives it.
    pub fn len(&self) -> usize {
        (self.control().qpn_ds.get() & wqe_ctrl::DS_MASK) as usize * wqe_size::DS
    }

    pub fn blocks(&self) -> u16 {
        self.len().div_ceil(wqe_size::BB).max(1) as u16
    }

    /// Whether its control segment names this place in this queue.
    pub fn is_at(&self, qpn: u32, index: u16) -> bool {
        is_at(&self.control(), qpn, index)
    }

    /// What follows the control segment.
    pub fn body(&self) -> &[u8] {
        self.bytes.get(size_of::<CtrlSeg>()..self.len()).unwrap_or_default()
    }

    pub fn segments(&self, datagram: bool) -> Result<Segments<'_>, Failure> {
        use wqe_opcode::*;
        let (mut segments, mut rest) = (Segments::default(), self.body());
        if datagram {
            // The compact form of an address vector is the first segment of the full one.
            let (compact, _) = rest.split_at_checked(wqe_size::DS).ok_or(SHORT)?;
            segments.vector.as_mut_bytes()[..wqe_size::DS].copy_from_slice(compact);
            match segments.vector.dqp_dct.get() & wqe_data::EXTENDED_UD_AV {
                0 => rest = &rest[wqe_size::DS..],
                _ => segments.vector = take(&mut rest)?,
            }
        }
        if matches!(self.opcode(), RDMA_WRITE | RDMA_WRITE_IMM | RDMA_READ | ATOMIC_CS | ATOMIC_FA)
        {
            segments.remote = take(&mut rest)?;
        }
        if matches!(self.opcode(), ATOMIC_CS | ATOMIC_FA) {
            segments.atomic = take(&mut rest)?;
        }
        segments.data = Data(rest);
        Ok(segments)
    }
}

pub(crate) fn is_at(control: &CtrlSeg, qpn: u32, index: u16) -> bool {
    let word = control.opmod_idx_opcode.get();
    (word & wqe_ctrl::WQE_INDEX_MASK) >> wqe_ctrl::WQE_INDEX_SHIFT == u32::from(index)
        && control.qpn_ds.get() >> wqe_ctrl::QPN_SHIFT == qpn
}

/// The data segments of a WQE, inline or pointers. Iterating takes them one by one.
#[derive(Clone, Copy, Default)]
pub(crate) struct Data<'a>(pub &'a [u8]);

pub(crate) enum Part<'a> {
    Inline(&'a [u8]),
    Pointer(DataSeg),
}

impl<'a> Iterator for Data<'a> {
    type Item = Result<Part<'a>, Failure>;

    fn next(&mut self) -> Option<Self::Item> {
        let (segment, rest) = DataSeg::read_from_prefix(self.0).ok()?;
        let count = segment.byte_count.get();
        if count & wqe_data::INLINE_SEG == 0 {
            self.0 = rest;
            return Some(Ok(Part::Pointer(segment)));
        }
        let end = size_of::<InlineSeg>() + (count & !wqe_data::INLINE_SEG) as usize;
        let bytes = self.0.get(size_of::<InlineSeg>()..end);
        self.0 = self.0.get(end.next_multiple_of(wqe_size::DS)..).unwrap_or_default();
        Some(bytes.map(Part::Inline).ok_or(SHORT))
    }
}

impl Part<'_> {
    fn len(&self) -> u64 {
        match self {
            Self::Inline(bytes) => bytes.len() as u64,
            Self::Pointer(segment) => segment_len(segment),
        }
    }
}

impl<'a> Data<'a> {
    pub fn total_len(self) -> Result<u64, Failure> {
        self.map(|part| Ok(part?.len())).sum()
    }

    pub fn has_inline(mut self) -> bool {
        self.any(|part| matches!(part, Ok(Part::Inline(_))))
    }

    /// Visits the parts that hold `len` bytes from `offset` on, with the offset in the part and
    /// the range in those bytes.
    fn visit(
        self,
        mut offset: u64,
        len: usize,
        mut visit: impl FnMut(Part<'a>, u64, std::ops::Range<usize>) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let mut done = 0;
        for part in self {
            let part = part?;
            let part_len = part.len();
            if done < len && offset < part_len {
                let step = (part_len - offset).min((len - done) as u64) as usize;
                visit(part, offset, done..done + step)?;
                done += step;
            }
            offset = offset.saturating_sub(part_len);
        }
        let too_long = Failure::new(cqe_syndrome::LOCAL_LENGTH_ERR, "the data exceeds the buffers");
        if done == len { Ok(()) } else { Err(too_long) }
    }

    pub fn gather(
        self,
        (keys, dma): (&Keys, &Dma),
        offset: u64,
        into: &mut [u8],
        access: Access,
    ) -> Result<(), Failure> {
        self.visit(offset, into.len(), |part, offset, range| match part {
            Part::Inline(bytes) => {
                let len = range.len();
                into[range].copy_from_slice(&bytes[offset as usize..][..len]);
                Ok(())
            }
            Part::Pointer(segment) => {
                let from = (segment.lkey.get(), segment.addr.get().wrapping_add(offset));
                keys.read(dma, from, &mut into[range], access).map_err(Failure::protection)
            }
        })
    }

    pub fn scatter(
        self,
        (keys, dma): (&Keys, &Dma),
        offset: u64,
        from: &[u8],
        access: Access,
    ) -> Result<(), Failure> {
        self.visit(offset, from.len(), |part, offset, range| match part {
            Part::Inline(_) => Err(Failure::malformed("an inline segment cannot take data")),
            Part::Pointer(segment) => {
                let to = (segment.lkey.get(), segment.addr.get().wrapping_add(offset));
                keys.write(dma, to, &from[range], access).map_err(Failure::protection)
            }
        })
    }
}
