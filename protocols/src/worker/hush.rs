//! The moments in which a wait keeps off a ring, because a poll would only slow the writer down.
//!
//! Each poll of a cache line that is being written takes it from the writer, who must fetch it again.

use std::hint::spin_loop;
use std::time::{Duration, Instant};

use super::Worker;

/// The processor's pauses after a send, while the peer writes its answer. None comes as soon as this.
const ANSWER: usize = 3;
/// In a dense stream, the time for the writer to get some records ahead.
const STREAM: Duration = Duration::from_micros(1);
/// A stream is dense once so many waits in a row have been short, with so many bytes between them.
const DENSE_WAITS: u8 = 4;
const DENSE_BYTES: u64 = 256;

#[derive(Debug, Default)]
pub struct Hush {
    dense_waits: u8,
    /// How far the ring had been read at the last wait.
    read: u64,
}

impl Hush {
    /// Counts a wait on a ring that has been `read` so far, and says whether that has a dense stream.
    #[inline(always)]
    fn is_dense(&mut self, has_written: bool, read: u64) -> bool {
        let bytes = read.wrapping_sub(std::mem::replace(&mut self.read, read));
        let goes_on = !has_written && bytes >= DENSE_BYTES;
        self.dense_waits = if goes_on { self.dense_waits.saturating_add(1) } else { 0 };
        self.dense_waits >= DENSE_WAITS
    }

    /// The wait has outlasted its first polls.
    pub fn note_lull(&mut self) {
        self.dense_waits = 0;
    }
}

impl Worker {
    /// For the start of a wait, when the time of `spent` pauses has passed since any send. It does
    /// nothing if there is another peer, whom it would delay.
    #[inline(always)]
    pub(super) fn hush(&mut self, spent: usize) {
        let Some(shm) = self.protocol.only_ring() else { return };
        let has_written = shm.writer.is_in_burst;
        if self.hush.is_dense(has_written, shm.reader.position()) && shm.reader.peek().is_none() {
            let start = Instant::now();
            while start.elapsed() < STREAM {
                spin_loop();
            }
        } else if has_written {
            (spent..ANSWER).for_each(|_| spin_loop());
        }
    }
}

#[test]
fn only_a_one_way_stream_of_long_messages_with_no_lulls_is_dense() {
    let is_ever_dense = |has_written, bytes: u64, has_lulls| {
        let mut hush = Hush::default();
        (1..1000).any(|n| {
            if has_lulls {
                hush.note_lull();
            }
            hush.is_dense(has_written, n * bytes)
        })
    };
    assert!(is_ever_dense(false, 1024, false));
    assert!(!is_ever_dense(true, 1024, false));
    assert!(!is_ever_dense(false, 32, false));
    assert!(!is_ever_dense(false, 1024, true));
}
