//! Getting results, and the one loop in which every call waits.

use std::time::{Duration, Instant};

use super::Worker;
use crate::protocol::seconds;
use crate::{Completion, Error, ErrorKind, Failure, Request};

/// Polls between two readings of the clock.
const POLLS: usize = 32;
/// With nothing to do, a wait spins for this long, then yields its processor between polls, and
/// then naps between them.
const SPIN: Duration = Duration::from_micros(50);
const YIELD: Duration = Duration::from_millis(5);
const NAP: Duration = Duration::from_micros(100);

impl Worker {
    /// The request's result, if it has ended. It makes no progress. A request gives its result
    /// once; asking again is an error.
    #[inline]
    pub fn test(&mut self, request: &mut Request) -> Option<Result<Completion, Failure>> {
        self.protocol.result(request)
    }

    /// Makes progress until the request has ended, and gives its result. After `timeout` it fails
    /// with `TimedOut` and no buffer, and the request goes on: wait again, or cancel it.
    #[inline]
    pub fn wait(
        &mut self,
        request: &mut Request,
        timeout: Duration,
    ) -> Result<Completion, Failure> {
        if !self.protocol.is_over(request) {
            self.wait_for_end(request, timeout);
        }
        self.test(request).unwrap_or_else(|| Err(timed_out(timeout)))
    }

    fn wait_for_end(&mut self, request: &Request, timeout: Duration) {
        self.block(timeout, |worker| worker.protocol.is_over(request).then_some(()));
    }

    /// Ends a receive that has not been matched, or a send that has not left, with `Cancelled`.
    /// Its result then gives the buffer back. Returns false, and changes nothing, if the request
    /// has gone further: it ends when its message has moved or its endpoint is closed.
    pub fn cancel(&mut self, request: &Request) -> bool {
        self.protocol.cancel(request)
    }

    /// Makes progress until `done` gives something, for at least one poll and at most `timeout`.
    #[inline]
    pub(super) fn block<T>(
        &mut self,
        timeout: Duration,
        mut done: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<T> {
        if let Some(value) = done(self) {
            return Some(value);
        }
        // A wait that ends within the first polls never reads the clock.
        let mut times = None;
        loop {
            let mut busy = false;
            for _ in 0..if timeout.is_zero() { 1 } else { POLLS } {
                busy |= self.progress();
                if let Some(value) = done(self) {
                    return Some(value);
                }
            }
            let now = Instant::now();
            let (start, last_busy) = times.get_or_insert((now, now));
            if now - *start >= timeout {
                return None;
            }
            self.protocol.tick(now);
            if busy {
                *last_busy = now;
            }
            rest(now - *last_busy);
        }
    }

    /// Waits for something that the protocol's own deadlines are sure to bring.
    pub(super) fn block_to_end<T>(&mut self, mut done: impl FnMut(&mut Self) -> Option<T>) -> T {
        loop {
            if let Some(value) = self.block(Duration::MAX, &mut done) {
                return value;
            }
        }
    }
}

fn rest(idle: Duration) {
    if idle > YIELD {
        std::thread::sleep(NAP);
    } else if idle > SPIN {
        std::thread::yield_now();
    }
}

#[cold]
fn timed_out(timeout: Duration) -> Failure {
    let text = format!(
        "the request did not end in {}, and goes on: wait again, or cancel it",
        seconds(timeout)
    );
    Failure { error: Error::new(ErrorKind::TimedOut, text), buffer: None }
}
