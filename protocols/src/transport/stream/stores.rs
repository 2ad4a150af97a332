//! How long data is written into a ring: through the cache, or past it into memory.
//!
//! Between processors that share a cache, the first is by far the faster. Between those that do
//! not, each line must be taken back from the reader and then fetched by it, and the way through
//! memory is over twice as fast. The scheduler or a hypervisor can change that at any moment, so the
//! writer times a copy of each kind now and then.

use std::time::Instant;

use super::copy::{CAN_BYPASS, bypass, copy};

/// Shorter data always goes through the cache.
pub const LONG: usize = 2048;
/// The copies between two trials, once both kinds have their samples.
const PERIOD: u32 = 128;
const SAMPLES: usize = 3;
/// Bypassing also costs the reader something, so it must be this much faster for the writer.
const MARGIN: f32 = 1.2;

#[derive(Debug, Default)]
pub struct Stores {
    bypasses: bool,
    /// The copies until the next that is timed, and how many have been.
    wait: u32,
    timed: usize,
    /// The latest times for a byte, through the cache and past it.
    times: [[f32; SAMPLES]; 2],
}

fn median([a, b, c]: [f32; SAMPLES]) -> f32 {
    a.max(b).min(a.min(b).max(c))
}

impl Stores {
    /// Copies `data` to `to`. A release store after this publishes it.
    ///
    /// # Safety
    /// As for [`copy`], and `data` must have at least [`LONG`] bytes.
    #[inline(never)]
    pub unsafe fn copy(&mut self, to: *mut u8, data: &[u8]) {
        let start = (CAN_BYPASS && self.is_due()).then(Instant::now);
        let bypasses = if start.is_some() { self.timed % 2 == 1 } else { self.bypasses };
        // SAFETY: the caller's promise.
        unsafe { (if bypasses { bypass } else { copy })(to, data.as_ptr(), data.len()) };
        if let Some(start) = start {
            self.record(start.elapsed().as_nanos() as f32 / data.len() as f32);
        }
    }

    fn is_due(&mut self) -> bool {
        self.wait = self.wait.wrapping_sub(1);
        self.wait == u32::MAX
    }

    /// Takes the time of a copy. The kinds take turns.
    fn record(&mut self, time: f32) {
        self.times[self.timed % 2][self.timed / 2 % SAMPLES] = time;
        self.timed = self.timed.wrapping_add(1);
        let is_known = self.timed >= 2 * SAMPLES;
        self.wait = if is_known { PERIOD / 2 - 1 } else { 0 };
        self.bypasses = is_known && median(self.times[0]) > MARGIN * median(self.times[1]);
    }
}

#[test]
fn the_choice_follows_a_lasting_change_and_not_one_slow_copy() {
    let mut stores = Stores::default();
    let mut after = |trials: usize, times: [f32; 2]| {
        (0..trials).for_each(|_| times.into_iter().for_each(|time| stores.record(time)));
        stores.bypasses
    };
    let (near, far, interrupted) = ([0.03, 0.05], [0.2, 0.05], [9.0, 0.05]);
    let choices =
        [after(3, near), after(1, interrupted), after(3, near), after(2, far), after(2, near)];
    assert_eq!(choices, [false, false, false, true, false]);
}
