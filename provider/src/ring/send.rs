//! A send ring: room, signalling, the control segment and the doorbell.
//!
//! A request is always built in one piece. One that runs past the ring's end is built into the
//! slack behind it, and its tail is then copied to the start.

mod relayed;
mod retire;

use std::cell::Cell;
use std::mem::offset_of;
use std::rc::Rc;

use bellpull_driver::card::Ring;
use bellpull_driver::format::wqe_size::{BB, DS, MAX_WQEBBS};
use bellpull_driver::format::{CtrlSeg, ctrl_flags, dbr, wqe_ctrl, wqe_opcode};
use bellpull_driver::mmio::{Register, write_record};

use super::{entries, put, record, settled};
use crate::relay::SendRelay;
use crate::{Error, ErrorKind, Post, Result};

/// The bytes that a send ring needs behind its end.
pub(crate) const SLACK: usize = MAX_WQEBBS * BB;

const _: () =
    assert!(offset_of!(CtrlSeg, opmod_idx_opcode) == 0 && offset_of!(CtrlSeg, qpn_ds) == 4);

/// What we remember of the request that starts at a block.
#[derive(Clone, Default)]
struct Sent {
    id: Cell<u64>,
    /// The request's counter, which its completion must repeat, and [`WANTED`] or [`UNWANTED`].
    /// It is 0 once the request has completed.
    mark: Cell<u32>,
    /// The counter of the next request.
    end: Cell<u16>,
}

/// Whether the caller asked for a request's completion.
const WANTED: u32 = 1 << 16;
const UNWANTED: u32 = 2 << 16;

pub(crate) struct SendRing {
    entries: *mut u8,
    record: *mut u32,
    sent: Box<[Sent]>,
    register: Rc<Register>,
    /// The first two words of a send's control segment, less its counter and size.
    send_words: u64,
    mask: u16,
    /// Counts blocks, and wraps at 16 bits as the card's counter does.
    head: Cell<u16>,
    tail: Cell<u16>,
    /// How far `head` may go before [`Self::replenish`] must look at the ring again.
    limit: Cell<u16>,
    /// The most blocks that the next doorbell may copy: 0 while requests are held back.
    copyable: Cell<usize>,
    /// The last of the requests that wait for a doorbell.
    held: Cell<Option<*const u8>>,
    /// The fence that the next request owes to a UMR.
    fence: Cell<u8>,
    ready: Cell<bool>,
    /// Whether reads and atomics have an address vector, as on DC.
    has_vectors: bool,
    /// With one, the ring shows no budget. It goes before the memory, which it may have registered.
    relay: Option<Box<SendRelay>>,
    memory: Option<Ring>,
}

impl SendRing {
    /// A ring of `blocks` blocks at `offset` in `memory`, with [`SLACK`] behind it.
    pub fn new(
        memory: &Ring,
        offset: usize,
        blocks: u32,
        qpn: u32,
        register: Rc<Register>,
    ) -> Self {
        assert!(
            blocks.is_power_of_two()
                && offset + blocks as usize * BB + SLACK <= memory.record_offset
        );
        Self {
            entries: entries(memory, offset),
            record: record(memory, dbr::SND),
            sent: vec![Sent::default(); blocks as usize].into(),
            send_words: u64::from(wqe_opcode::SEND) << u32::BITS
                | u64::from(qpn << wqe_ctrl::QPN_SHIFT),
            mask: (blocks - 1) as u16,
            memory: Some(memory.clone()),
            ..Self::none(register)
        }
    }

    /// What a DC target has in place of a ring. It is never opened, so no request is outstanding.
    pub fn none(register: Rc<Register>) -> Self {
        Self {
            entries: std::ptr::null_mut(),
            record: std::ptr::null_mut(),
            sent: [Sent::default()].into(),
            send_words: 0,
            mask: 0,
            head: Cell::new(0),
            tail: Cell::new(0),
            limit: Cell::new(0),
            copyable: Cell::new(register.blueflame_bytes() / BB),
            held: Cell::new(None),
            fence: Cell::new(0),
            ready: Cell::new(false),
            has_vectors: false,
            relay: None,
            register,
            memory: None,
        }
    }

    pub fn with_vectors(self, has_vectors: bool) -> Self {
        Self { has_vectors, ..self }
    }

    /// Stops posting and ringing.
    pub fn close(&self) {
        self.ready.set(false);
        self.set_budget(0);
        self.held.set(None);
        self.copyable.set(self.register.blueflame_bytes() / BB);
    }

    /// Forgets every request of a closed ring, as the card has on a reset.
    pub fn clear(&self) {
        self.sent.iter().for_each(|sent| sent.mark.set(0));
        [&self.head, &self.tail, &self.limit].iter().for_each(|counter| counter.set(0));
        if self.memory.is_some() {
            // SAFETY: the record is this ring's.
            unsafe { write_record(self.record, 0) };
        }
    }

    /// Whether no request is outstanding.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.head.get() == self.tail.get()
    }

    /// Allows posting, once the queue pair is ready to send.
    pub fn open(&self) {
        self.ready.set(true);
        match &self.relay {
            Some(relay) => relay.budget.set(self.longest_silence() as u16),
            None => self.set_budget(self.longest_silence()),
        }
    }

    pub fn is_open(&self) -> bool {
        self.ready.get()
    }

    #[inline]
    pub fn depth(&self) -> usize {
        self.sent.len()
    }

    #[inline]
    pub fn free(&self) -> usize {
        self.depth() - usize::from(self.head.get().wrapping_sub(self.tail.get()))
    }

    /// Only a completion frees blocks, so unsignalled requests must leave room for the largest.
    fn longest_silence(&self) -> usize {
        self.depth() / 2
    }

    fn set_budget(&self, blocks: usize) {
        self.limit.set(self.head.get().wrapping_add(blocks as u16));
    }

    /// Whether a request of `blocks` blocks can go to [`Self::post_within_budget`].
    #[inline(always)]
    pub fn affords(&self, blocks: usize) -> bool {
        blocks <= self.limit.get().wrapping_sub(self.head.get()).into()
    }

    /// As [`Self::affords`], for one or two blocks that must not run past the ring's end.
    #[inline(always)]
    pub fn affords_unbroken(&self, blocks: usize) -> bool {
        self.affords(blocks) && (blocks == 1 || self.head.get() & self.mask != self.mask)
    }

    /// Posts a request of `units` 16-byte units. `fill` writes all but the control segment.
    ///
    /// # Safety
    /// `units` must be within the plan's largest WQE, `fill` must write no more than that, and
    /// the card must be allowed whatever the request asks for.
    #[inline(always)]
    pub unsafe fn post(
        &self,
        opcode: u8,
        units: usize,
        mut post: Post,
        fill: impl FnOnce(*mut u8),
    ) -> Result<()> {
        let blocks = units.div_ceil(BB / DS);
        if !self.affords(blocks) {
            std::hint::cold_path();
            if let Some(relay) = &self.relay {
                // SAFETY: the caller's promise.
                return unsafe { self.post_relayed(relay, opcode, units, post, fill) };
            }
            post = post.with_flags(self.replenish(blocks, post.flags())?);
        }
        // SAFETY: the caller's promise, and the budget now covers the request.
        unsafe { self.post_within_budget(opcode, units, blocks, post, fill) };
        Ok(())
    }

    /// As [`Self::post`], for a request of `blocks` blocks. It makes no call, so a caller that
    /// sends every other case elsewhere needs no stack frame.
    ///
    /// # Safety
    /// As for `post`, and the ring must [afford](Self::affords) the request.
    #[inline(always)]
    pub unsafe fn post_within_budget(
        &self,
        opcode: u8,
        units: usize,
        blocks: usize,
        post: Post,
        fill: impl FnOnce(*mut u8),
    ) {
        // SAFETY: the caller's promise.
        unsafe { self.post_placed::<true>(opcode, units, blocks, post, fill) }
    }

    /// Unless it `IS_FULL`, a request that is not signalled is not recorded, and loses its id.
    ///
    /// # Safety
    /// As for [`Self::post_within_budget`]. Unless it `IS_FULL`, the request must be
    /// [unbroken](Self::affords_unbroken).
    #[inline(always)]
    pub unsafe fn post_placed<const IS_FULL: bool>(
        &self,
        opcode: u8,
        units: usize,
        blocks: usize,
        post: Post,
        fill: impl FnOnce(*mut u8),
    ) {
        let start = self.head.get();
        let head = start.wrapping_add(blocks as u16);
        self.head.set(head);
        let index = usize::from(start & self.mask);
        // The commonest opcode is in the template, so that it costs nothing.
        let words = self.send_words ^ u64::from(opcode ^ wqe_opcode::SEND) << u32::BITS;
        let words =
            words | u64::from(start) << (u32::BITS + wqe_ctrl::WQE_INDEX_SHIFT) | units as u64;
        let control = CtrlSeg {
            fm_ce_se: post.flags(),
            imm: post.immediate_data().into(),
            ..CtrlSeg::default()
        };
        let mark = u32::from(start) | if post.is_wanted() { WANTED } else { UNWANTED };
        // SAFETY: the index is masked, the budget says that these blocks are free, and the slack
        // takes what runs past the end.
        unsafe {
            if IS_FULL || post.is_wanted() {
                let sent = &*settled!(self.sent.as_ptr().add(index));
                sent.id.set(post.id);
                sent.mark.set(mark);
                sent.end.set(head);
            }
            let request = settled!(self.entries.add(index * BB));
            let [_, rest]: [u64; 2] = zerocopy::transmute!(control);
            fill(put(put(request, words.to_be()), rest));
            if IS_FULL && blocks > 1 && index + blocks > self.depth() {
                let end = self.entries.add(self.depth() * BB);
                end.copy_to_nonoverlapping(self.entries, (index + blocks - self.depth()) * BB);
            }
            if post.has_more() {
                self.held.set(Some(request));
                self.copyable.set(0);
            } else if blocks <= self.copyable.get() {
                self.register.ring(self.record, head, request, blocks);
            } else {
                self.ring_for(request);
            }
        }
    }

    /// Rings for all that is posted, and lets the card fetch it.
    #[inline(always)]
    fn ring_for(&self, last: *const u8) {
        // SAFETY: the record and the request are this ring's, and its owner keeps the page mapped.
        unsafe { self.register.ring(self.record, self.head.get(), last, 0) };
        self.held.set(None);
        self.copyable.set(self.register.blueflame_bytes() / BB);
    }

    /// Rings for the requests that were held back, if any were.
    #[inline]
    pub fn ring(&self) {
        if let Some(last) = self.held.get() {
            match &self.relay {
                Some(relay) => self.ring_relayed(relay),
                None => self.ring_for(last),
            }
        }
    }

    /// Makes the next request wait for the UMR that was just posted.
    pub fn fence_next(&self) {
        self.fence.set(ctrl_flags::INITIATOR_SMALL_FENCE);
        self.set_budget(0);
    }

    /// Finds room for a request and some after it. Returns the request's flags, now signalled.
    #[cold]
    fn replenish(&self, blocks: usize, flags: u8) -> Result<u8> {
        if !self.ready.get() {
            return Err(Error::new(ErrorKind::InvalidInput, "the queue pair is not connected yet"));
        }
        let free = self.free();
        if blocks > free {
            // Room comes only from requests that the card has been told of.
            self.ring();
            return Err(Error::WOULD_BLOCK);
        }
        self.set_budget(free.min(blocks + self.longest_silence()));
        // Each of the other fences includes the small one.
        let fence = self.fence.replace(0);
        let has_fence = flags & (ctrl_flags::FENCE | ctrl_flags::STRONG_ORDERING) != 0;
        Ok(flags | ctrl_flags::CQ_UPDATE | if has_fence { 0 } else { fence })
    }
}
