//! The end of a ring that writes.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{compiler_fence, fence};

use super::{ASLEEP, AWAKE, Cursor, EXPECTED, LEAD, Lane, SIZE, SLOT, STREAMING, size_of_record};
use crate::logic::frame::HEADER;
use crate::logic::record::{Kind, WORD, Word};
use crate::transport::stream::copy::{claim, copy};
use crate::transport::stream::stores::{LONG, Stores};

/// Room that frames leave, for receipts and last words.
const RESERVE: u64 = 1024;
/// After this many records with the reader awake, the writer stops fencing.
const STREAK: u32 = 64;

pub struct Writer {
    pub(super) cursor: Cursor,
    /// The reader's latest report, plus the ring's size.
    limit: u64,
    /// Before here, a slot may start with old data that would pass for a word.
    dirty_until: u64,
    streak: u32,
    /// The kernel would put the reader's barrier on this thread.
    may_stream: bool,
    stores: Stores,
    /// The worker has not polled since the last record. Only then is it worth claiming lines ahead.
    pub is_in_burst: bool,
}

impl Writer {
    /// # Safety
    /// `ring` must be [`SPAN`](super::SPAN) bytes on a cache line, which stay mapped with `lane`
    /// while it lives.
    pub unsafe fn new(ring: *mut u8, lane: &Lane, may_stream: bool) -> Self {
        let cursor = Cursor { ring, lane, at: 0 };
        Self {
            cursor,
            limit: SIZE,
            dirty_until: 0,
            streak: 0,
            may_stream,
            stores: Stores::default(),
            is_in_burst: false,
        }
    }

    /// Whether a record of `len` bytes fits, by the reader's last report.
    #[inline(always)]
    pub fn fits(&self, len: usize, is_frame: bool) -> bool {
        self.cursor.at + size_of_record(len) + if is_frame { RESERVE } else { SLOT } <= self.limit
    }

    /// Reads the reader's report.
    pub fn refresh(&mut self) -> Result<(), &'static str> {
        let consumed = self.cursor.lane().consumed.0.load(Acquire);
        if !(self.limit - SIZE..=self.cursor.at).contains(&consumed) {
            return Err("an impossible count of what it has read");
        }
        self.limit = consumed + SIZE;
        Ok(())
    }

    /// Asks to be woken at the reader's next report. Look for room once more after this.
    pub fn fall_asleep(&self) {
        self.cursor.lane().writer_sleeps.0.store(1, SeqCst);
        fence(SeqCst);
    }

    /// Begins to take the lines for a record of about `len` bytes from the reader.
    #[inline(always)]
    pub fn expect(&self, len: usize) {
        let at = self.cursor.at;
        let end =
            at + size_of_record(len.min(EXPECTED)) + if at < self.dirty_until { SLOT } else { 0 };
        (at & !63..end).step_by(64).for_each(|at| claim(self.cursor.record(at)));
    }

    /// Writes a record. True if the reader must be woken.
    ///
    /// # Safety
    /// `word` must have the length of the parts, which must [fit](Self::fits), and be at most
    /// `MAX_STREAM_FRAME`.
    #[inline(always)]
    pub unsafe fn write<const N: usize>(&mut self, word: Word, parts: [&[u8]; N]) -> bool {
        let (cursor, size) = (self.cursor, size_of_record(word.len()));
        let next = cursor.at + size;
        if size > SLOT {
            self.dirty_until = next + SIZE;
        }
        if next < self.dirty_until {
            cursor.word(next).store(0, Relaxed);
        }
        if self.is_in_burst && size < LONG as u64 {
            (cursor.at..next).step_by(64).for_each(|at| claim(cursor.record(at + LEAD.max(size))));
        }
        // The line that the reader polls is written last, so that it is taken from the reader once.
        let mut to = cursor.record(cursor.at).wrapping_add(WORD + word.len());
        for n in (0..N).rev() {
            to = to.wrapping_sub(parts[n].len());
            // SAFETY: the slack has room for the longest record.
            unsafe {
                match parts[n].len() {
                    LONG.. => self.stores.copy(to, parts[n]),
                    len => copy(to, parts[n].as_ptr(), len),
                }
            }
        }
        self.publish(word, next) && self.is_reader_asleep()
    }

    /// Writes a frame of one slot, if it has 8 to 16 bytes of data and fits. True if the reader
    /// [may be asleep](Self::is_reader_asleep).
    #[inline(always)]
    pub fn write_short(&mut self, header: [u8; HEADER], data: &[u8]) -> Option<bool> {
        let (cursor, next) = (self.cursor, self.cursor.at + SLOT);
        if !(8..=16).contains(&data.len()) || next + RESERVE > self.limit {
            return None;
        }
        if next < self.dirty_until {
            cursor.word(next).store(0, Relaxed);
        }
        let record = cursor.record(cursor.at);
        if self.is_in_burst {
            claim(record.wrapping_add(LEAD as usize));
        }
        // SAFETY: the slot is free, and has room for both.
        unsafe {
            record.add(WORD).cast::<[u8; HEADER]>().write(header);
            copy(record.add(WORD + HEADER), data.as_ptr(), data.len());
        }
        Some(self.publish(Word::new(Kind::Frame, HEADER + data.len(), false), next))
    }

    #[inline(always)]
    fn publish(&mut self, word: Word, next: u64) -> bool {
        let cursor = self.cursor;
        cursor.word(cursor.at).store((word.0 | cursor.stamp()).to_le(), Release);
        (self.cursor.at, self.is_in_burst) = (next, true);
        compiler_fence(SeqCst);
        cursor.lane().reader.0.load(Relaxed) != STREAMING
    }

    #[cold]
    pub fn is_reader_asleep(&mut self) -> bool {
        fence(SeqCst);
        let reader = &self.cursor.lane().reader.0;
        if reader.load(Relaxed) != AWAKE {
            self.streak = 0;
            return reader.swap(AWAKE, SeqCst) == ASLEEP;
        }
        self.streak = self.streak.saturating_add(1);
        if self.streak >= STREAK
            && self.may_stream
            && self.cursor.lane().has_barrier.load(Relaxed) != 0
        {
            let _ = reader.compare_exchange(AWAKE, STREAMING, SeqCst, Relaxed);
        }
        false
    }
}
