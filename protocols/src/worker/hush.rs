//! The moments in which a wait keeps off a ring, because a poll would only slow the writer down.
//!
//! Each poll of a cache line that is being written takes it from the writer, who must fetch it again.

use super::Worker;

/// After a send, for the peer to write its answer. Lengths are in turns of an empty loop, each about
/// a cycle. No answer comes as soon as this.
const ANSWER: u32 = 200;
/// In a dense stream, for the writer to get some records ahead.
const STREAM: u32 = 3000;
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
    /// How long a wait keeps off an empty ring that has been `read` so far.
    #[inline(always)]
    fn length(&mut self, has_written: bool, read: u64) -> u32 {
        let bytes = read.wrapping_sub(std::mem::replace(&mut self.read, read));
        let is_dense = !has_written && bytes >= DENSE_BYTES;
        self.dense_waits = if is_dense { self.dense_waits.saturating_add(1) } else { 0 };
        match self.dense_waits {
            _ if has_written => ANSWER,
            DENSE_WAITS.. => STREAM,
            _ => 0,
        }
    }

    /// The wait has outlasted its first polls.
    pub fn note_lull(&mut self) {
        self.dense_waits = 0;
    }
}

impl Worker {
    /// For the start of a wait. It does nothing if there is another peer, whom it would delay.
    #[inline(always)]
    pub(super) fn hush(&mut self) {
        let Some(shm) = self.protocol.only_ring() else { return };
        let turns = self.hush.length(shm.writer.is_in_burst, shm.reader.position());
        if turns != STREAM || shm.reader.peek().is_none() {
            // SAFETY: it is no instruction, and only keeps the loop from being removed.
            (0..turns).for_each(|_| unsafe { std::arch::asm!("", options(nomem, nostack)) });
        }
    }
}

#[test]
fn only_a_dense_stream_of_long_messages_is_left_to_run_ahead() {
    let longest = |has_written, bytes: u64, has_lulls| {
        let mut hush = Hush::default();
        let wait = |n: u64| {
            let length = hush.length(has_written, n * bytes);
            if has_lulls {
                hush.note_lull();
            }
            length
        };
        (1..1000).map(wait).max()
    };
    assert_eq!(longest(false, 1024, false), Some(STREAM));
    assert_eq!(longest(true, 1024, false), Some(ANSWER));
    assert_eq!(longest(false, 32, false), Some(0));
    assert_eq!(longest(false, 1024, true), Some(0));
}
