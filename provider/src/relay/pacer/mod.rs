//! Keeping an RC queue pair clear of what Soft-RoCE gets wrong when packets are lost, repeated or
//! reordered. The files are those of Linux 6.12's `drivers/infiniband/sw/rxe`.
//!
//! | it | so |
//! |---|---|
//! | takes an old acknowledgement amid a read's responses for their end. At the next it stops, with the read as a success (`rxe_comp.c`) | a read goes in pieces of one packet |
//! | acknowledges a repeated send or write with the number of a later atomic (`rxe_resp.c`), and so completes that with no value | an atomic waits for all before it, and for one more round trip. A value that still fails to come is an error |
//! | loses the key of a repeated read after a read or write of no bytes (`rxe_resp.c`) | those wait for the reads before them |
//! | on a retry, can have a fence wait for the reads behind it too (`rxe_req.c`) | the fence is kept here |
//!
//! Every piece is signalled, and what waits goes on as completions are taken.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};

use bellpull_driver::format::wc_status as status;
use bellpull_driver::ibverbs::abi::{Range, SendWr, Wc, ibv_send, ibv_wr};

use super::Id;

/// A request of which the card has yet to get the last piece.
struct Held {
    wr: SendWr,
    len: u32,
    /// How many bytes its earlier pieces have asked for.
    asked: u32,
}

/// A piece that the card has.
#[derive(Default)]
struct Posted {
    is_read: bool,
    is_last: bool,
    is_signaled: bool,
    /// That of the whole request.
    len: u32,
    /// Where an atomic's value is to land, and what was there before the canary.
    landing: Option<(*mut u64, u64)>,
}

/// What a completion of the card comes to.
#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Silent,
    Report,
    /// It is reported as failed, though the card goes on and must be stopped.
    Stop,
}

pub(super) struct Pacer {
    held: VecDeque<Held>,
    /// What is left of the held requests' ranges.
    ranges: VecDeque<Range>,
    posted: VecDeque<Posted>,
    /// How many pieces the card has room for.
    depth: usize,
    pub mtu: u32,
    /// Whether a copy of a send or a write may still be on its way.
    may_echo: bool,
    /// Stands where an atomic's value is to land, until it has.
    canary: u64,
    /// Once a piece has failed: the status of the next request to end.
    failure: Option<u32>,
}

fn is_atomic(wr: &SendWr) -> bool {
    matches!(wr.opcode, ibv_wr::ATOMIC_CMP_AND_SWP | ibv_wr::ATOMIC_FETCH_AND_ADD)
}

impl Pacer {
    pub fn new(depth: usize, mtu: u32) -> Self {
        Self {
            held: VecDeque::new(),
            ranges: VecDeque::new(),
            posted: VecDeque::with_capacity(depth),
            depth,
            mtu,
            may_echo: false,
            canary: RandomState::new().hash_one(()),
            failure: None,
        }
    }

    /// # Safety
    /// An atomic's range must be 8 bytes that may be written until it has completed.
    pub unsafe fn hold(&mut self, wr: &SendWr, ranges: &[Range]) {
        let len = ranges.iter().map(|range| range.length).sum();
        self.held.push_back(Held { wr: *wr, len, asked: 0 });
        self.ranges.extend(ranges);
    }

    /// Gives the card nothing more.
    pub fn abandon(&mut self) {
        self.held.clear();
        self.ranges.clear();
    }

    /// Whether [`Self::next`] would give a piece.
    pub fn is_due(&self) -> bool {
        let Some(Held { wr, len, .. }) = self.held.front() else { return false };
        if is_atomic(wr) {
            return self.posted.is_empty();
        }
        let is_send = matches!(wr.opcode, ibv_wr::SEND | ibv_wr::SEND_WITH_IMM);
        let is_fenced = wr.send_flags & ibv_send::FENCE != 0 || (*len == 0 && !is_send);
        let is_awaited = |piece: &Posted| piece.is_read || piece.landing.is_some();
        self.posted.len() < self.depth && !(is_fenced && self.posted.iter().any(is_awaited))
    }

    /// The next piece that the card may have, whose ranges it puts in `ranges`.
    pub fn next(&mut self, ranges: &mut [Range]) -> Option<SendWr> {
        let is_due = self.is_due();
        let held = self.held.front_mut().filter(|_| is_due)?;
        held.wr.send_flags &= !ibv_send::FENCE;
        let mut wr = held.wr;
        let mut piece = Posted { is_read: wr.opcode == ibv_wr::RDMA_READ, ..Posted::default() };
        if is_atomic(&wr) && std::mem::take(&mut self.may_echo) {
            // The round trip: an atomic that changes nothing, and needs no other right.
            (wr.opcode, wr.compare_add, wr.swap) =
                (ibv_wr::ATOMIC_CMP_AND_SWP, self.canary, self.canary);
            ranges[0] = self.ranges[0];
        } else if piece.is_read && held.len - held.asked > self.mtu && self.failure.is_none() {
            let range = &mut self.ranges[0];
            let length = range.length.min(self.mtu);
            (ranges[0], wr.num_sge) = (Range { length, ..*range }, 1);
            (range.addr, range.length) = (range.addr + u64::from(length), range.length - length);
            held.wr.remote_addr = held.wr.remote_addr.wrapping_add(length.into());
            held.asked += length;
            if range.length == 0 {
                self.ranges.pop_front();
                held.wr.num_sge -= 1;
            }
        } else {
            (piece.is_last, piece.len) = (true, held.len);
            piece.is_signaled = wr.send_flags & ibv_send::SIGNALED != 0;
            let own = self.ranges.drain(..wr.num_sge as usize);
            ranges.iter_mut().zip(own).for_each(|(to, range)| *to = range);
            self.held.pop_front();
            if is_atomic(&wr) {
                let at = std::ptr::with_exposed_provenance_mut::<u64>(ranges[0].addr as usize);
                // SAFETY: the promise of `hold`.
                unsafe {
                    piece.landing = Some((at, at.read_unaligned()));
                    at.write_unaligned(self.canary);
                }
            }
            self.may_echo |= !piece.is_read && !is_atomic(&wr);
        }
        self.posted.push_back(piece);
        (wr.wr_id, wr.send_flags) = (Id(wr.wr_id).paced().0, wr.send_flags | ibv_send::SIGNALED);
        Some(wr)
    }

    /// Takes the completion of the oldest piece, and makes it that of the piece's request.
    pub fn completed(&mut self, wc: &mut Wc) -> Verdict {
        let Some(piece) = self.posted.pop_front() else { return Verdict::Silent };
        let mut verdict = Verdict::Report;
        if wc.status != u32::from(status::SUCCESS) {
            self.failure.get_or_insert(wc.status);
        }
        // SAFETY: the promise of `hold`, as the request has not been reported yet.
        let is_empty = |&(at, _): &(*mut u64, u64)| unsafe { at.read_unaligned() } == self.canary;
        if let Some((at, before)) = piece.landing.filter(is_empty) {
            // SAFETY: as above.
            unsafe { at.write_unaligned(before) };
            if self.failure.is_none() {
                (self.failure, verdict) = (Some(status::BAD_RESP_ERR.into()), Verdict::Stop);
            }
        }
        match &mut self.failure {
            Some(next) if piece.is_last => {
                wc.status = std::mem::replace(next, status::WR_FLUSH_ERR.into());
            }
            None if piece.is_signaled => wc.byte_len = piece.len,
            _ => return Verdict::Silent,
        }
        verdict
    }
}

#[cfg(test)]
mod tests;
