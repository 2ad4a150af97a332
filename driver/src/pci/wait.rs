//! Waiting for firmware, with a deadline.

use std::time::{Duration, Instant};

use super::{PciFunction, health};
use crate::error::{Error, ErrorKind, Result};
use crate::format::initial_seg;

/// How long the registers may read as all ones while a reset ends.
const RESET_GRACE: Duration = Duration::from_secs(2);

/// A wait with a deadline, which sleeps longer the longer it has lasted.
pub struct Wait {
    start: Instant,
    limit: Duration,
}

impl Wait {
    pub fn new(limit: Duration) -> Self {
        Self { start: Instant::now(), limit }
    }

    /// Ask this before looking at what is awaited, so that being descheduled is no time-out.
    pub fn is_over(&self) -> bool {
        self.start.elapsed() >= self.limit
    }

    pub fn pause(&self, function: &dyn PciFunction) {
        if !function.engine().is_some_and(|engine| engine.turn()) {
            let (shortest, longest) = (Duration::from_micros(20), Duration::from_millis(2));
            function.wait_for_interrupt((self.start.elapsed() / 4).clamp(shortest, longest));
        }
    }
}

/// Waits for the init segment to stop saying "initializing".
pub fn await_ready(function: &dyn PciFunction, limit: Duration) -> Result<()> {
    let (wait, grace) = (Wait::new(limit), Wait::new(limit.min(RESET_GRACE)));
    loop {
        let (late, past_grace) = (wait.is_over(), grace.is_over());
        let word = function.read32(initial_seg::INITIALIZING.word_offset());
        if initial_seg::INITIALIZING.extract(word) == 0 {
            return Ok(());
        } else if word == u32::MAX && past_grace {
            return Err(Error::new(ErrorKind::Device, health::OFF_THE_BUS));
        } else if late {
            let text = format!("firmware is still initialising after {limit:?}");
            return Err(Error::new(ErrorKind::TimedOut, text).hint("It may need a power cycle"));
        }
        wait.pause(function);
    }
}
