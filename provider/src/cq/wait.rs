//! Waiting for one completion: polling at first, and then asleep.

use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, ppoll};

use super::{Completion, Cq};
use crate::{ErrorKind, Result};

/// How long it polls with nothing happening before it sleeps, as a worker does by default.
const SPIN: Duration = Duration::from_micros(200);
/// The sleep between polls where the host gives no completion events.
const NAP: Duration = Duration::from_micros(100);
/// The longest sleep on a software card. Its doorbells are plain memory, so what another thread
/// posts there wakes no one.
const DOZE: Duration = Duration::from_millis(5);
/// One sleep is no longer than this, so that any time-out fits the system call.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

impl Cq {
    /// Waits for the next completion, which may be that of a failure: see [`Completion::result`].
    /// If none comes within `timeout`, the error's kind is `TimedOut`, and the requests stay posted.
    ///
    /// It polls for 200 µs and then sleeps, and it [drives](crate::Device::drive) a software card.
    /// It reads the clock, so a loop that counts nanoseconds calls [`poll`](Self::poll) itself.
    pub fn wait(&mut self, timeout: Duration) -> Result<Completion> {
        self.0.owned.device.check_ours()?;
        let (start, mut sleep_at) = (Instant::now(), SPIN);
        loop {
            // Read before the poll, so that being descheduled is no time-out.
            let waited = start.elapsed();
            let was_busy = self.0.owned.device.drive();
            if let Some(completion) = self.poll()? {
                return Ok(completion);
            } else if waited >= timeout {
                let text = format_args!("no completion came in {timeout:?}");
                return Err(self.0.owned.device.error(ErrorKind::TimedOut, text));
            } else if was_busy {
                sleep_at = waited + SPIN;
            } else if waited >= sleep_at {
                self.sleep(timeout.saturating_sub(start.elapsed()).min(LONGEST_SLEEP));
            }
        }
    }

    /// Returns when there may be a completion, or work for a software card, or after `limit`.
    fn sleep(&mut self, limit: Duration) {
        let descriptor = match self.arm().and_then(|armed| Ok((armed, self.descriptor()?))) {
            Ok((true, descriptor)) => descriptor,
            Ok((false, _)) => return,
            Err(_) => return std::thread::sleep(limit.min(NAP)),
        };
        let engine = self.0.owned.device.engine();
        let limit = match &engine {
            Some(engine) => engine.next_turn().unwrap_or(DOZE).min(DOZE).min(limit),
            None => limit,
        };
        let wire = engine.as_ref().map_or(descriptor, |it| it.descriptor());
        let mut both = [descriptor, wire].map(|it| PollFd::new(it, PollFlags::POLLIN));
        // The caller polls and looks at its deadline, whatever ended the sleep.
        let _ = ppoll(&mut both, Some(limit.into()), None);
        self.clear_events();
    }
}
