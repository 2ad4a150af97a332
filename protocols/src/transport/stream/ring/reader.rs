//! The end of a ring that reads.

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::fence;

use super::{ASLEEP, Cursor, EXPECTED, LEAD, Lane, SIZE, STREAMING, size_of_record};
use crate::logic::frame::HEADER;
use crate::logic::record::{STAMP_BITS, WORD, Word};
use crate::transport::stream::copy::prefetch;

/// How far the reader comes between two reports.
const STRIDE: u64 = SIZE / 16;

pub struct Reader {
    cursor: Cursor,
    next_report: u64,
}

/// A reader's place as a value, which a loop keeps in registers. It must not outlive the reader.
#[derive(Clone, Copy)]
pub struct Ahead(Cursor);

impl Ahead {
    /// The next record, if it is a [plain frame](Word::plain_frame): the length of its data, a copy
    /// of its header, and where its data is.
    #[inline(always)]
    pub fn plain_frame(&self) -> Option<(usize, [u8; HEADER], *const u8)> {
        let word = u32::from_le(self.0.word(self.0.at).load(Acquire)) ^ self.0.stamp();
        let len = Word(word).plain_frame()?;
        let (header, data) = self.0.frame();
        Some((len, header, data))
    }

    #[inline(always)]
    pub fn prefetch(&self) {
        prefetch(self.0.record(self.0.at).wrapping_add(LEAD as usize));
    }

    #[inline(always)]
    pub fn pass(&mut self, len: usize) {
        self.0.at += size_of_record(len);
    }
}

impl Reader {
    /// # Safety
    /// As for [`Writer::new`](super::Writer::new).
    pub unsafe fn new(ring: *mut u8, lane: &Lane, has_barrier: bool) -> Self {
        lane.has_barrier.store(has_barrier.into(), Relaxed);
        Self { cursor: Cursor { ring, lane, at: 0 }, next_report: STRIDE }
    }

    /// How many bytes it has passed.
    #[inline(always)]
    pub fn position(&self) -> u64 {
        self.cursor.at
    }

    /// The next record's word. If that has any of its stamp's bits, the writer has scribbled.
    #[inline(always)]
    pub fn peek(&self) -> Option<Word> {
        let raw = u32::from_le(self.cursor.word(self.cursor.at).load(Acquire));
        let word = raw ^ self.cursor.stamp();
        (word < STAMP_BITS && raw != 0).then_some(Word(word))
    }

    /// The next record's body, from which up to `MAX_STREAM_FRAME` bytes can be copied.
    #[inline(always)]
    pub fn body(&self) -> *const u8 {
        self.cursor.record(self.cursor.at).wrapping_add(WORD)
    }

    /// The same for a frame: a copy of its header, and where its data is.
    #[inline(always)]
    pub fn frame(&self) -> ([u8; HEADER], *const u8) {
        self.cursor.frame()
    }

    /// Begins to fetch the lines behind the first of a record of `len` bytes.
    #[inline(always)]
    pub fn expect(&self, len: usize) {
        let record = self.cursor.record(self.cursor.at);
        (1..=len.min(EXPECTED).div_ceil(64)).for_each(|n| prefetch(record.wrapping_add(64 * n)));
    }

    #[inline(always)]
    pub fn ahead(&self) -> Ahead {
        Ahead(self.cursor)
    }

    /// Gives back the room of all that `ahead` has passed. True if the writer must be woken.
    #[inline(always)]
    pub fn catch_up(&mut self, ahead: Ahead) -> bool {
        self.cursor.at = ahead.0.at;
        self.cursor.at >= self.next_report && self.report()
    }

    /// Gives the record's room back. True if the writer must be woken.
    #[inline(always)]
    pub fn pass(&mut self, len: usize) -> bool {
        self.cursor.at += size_of_record(len);
        self.cursor.at >= self.next_report && self.report()
    }

    #[cold]
    fn report(&mut self) -> bool {
        self.next_report = self.cursor.at + STRIDE;
        let lane = self.cursor.lane();
        lane.consumed.0.store(self.cursor.at, SeqCst);
        lane.writer_sleeps.0.load(SeqCst) != 0 && lane.writer_sleeps.0.swap(0, SeqCst) != 0
    }

    /// Asks to be woken by the next record. True if the writer does not fence, so that it takes a
    /// barrier on every processor before [`Self::peek`] can be believed.
    pub fn fall_asleep(&self) -> bool {
        let old = self.cursor.lane().reader.0.swap(ASLEEP, SeqCst);
        fence(SeqCst);
        old == STREAMING
    }
}
