//! Getting results, and the one loop in which every call waits.

use std::time::{Duration, Instant};

use super::Worker;
use crate::mailbox::Ticket;
use crate::protocol::seconds;
use crate::{Completion, Error, ErrorKind, Failure, Payload, Request};

/// Polls between two readings of the clock.
pub(super) const POLLS: usize = 32;
/// With nothing to do, a wait spins for this long, and then yields its processor between polls
/// until the context's spin time is up.
pub(super) const SPIN: Duration = Duration::from_micros(20);
/// A host that gives no completion events has naps in the place of sleep.
const SHORTEST_NAP: Duration = Duration::from_micros(100);
const LONGEST_NAP: Duration = Duration::from_millis(2);

impl Worker {
    /// The request's result, if it has ended. It makes no progress. A request gives its result
    /// once; asking again is an error.
    #[inline(always)]
    pub fn test<B: Payload>(
        &mut self,
        request: &mut Request<B>,
    ) -> Option<Result<Completion<B>, Failure<B>>> {
        match self.protocol.success(request) {
            Some(completion) => Some(Ok(completion)),
            None if self.protocol.is_over(&request.0) => self.protocol.failure(request).map(Err),
            None => None,
        }
    }

    /// Makes progress until the request has ended, and gives its result. After `timeout` it fails
    /// with `TimedOut` and no buffer, and the request goes on: wait again, or cancel it.
    /// [`Request::is_spent`] tells that from a request that has itself timed out.
    #[inline(always)]
    pub fn wait<B: Payload>(
        &mut self,
        request: &mut Request<B>,
        timeout: Duration,
    ) -> Result<Completion<B>, Failure<B>> {
        if let Some(completion) = self.protocol.success(request) {
            return Ok(completion);
        }
        self.wait_for_end(&request.0, timeout);
        match self.protocol.success(request) {
            Some(completion) => Ok(completion),
            None => Err(self.protocol.failure(request).unwrap_or_else(|| timed_out(timeout))),
        }
    }

    #[inline(never)]
    fn wait_for_end(&mut self, request: &Ticket, timeout: Duration) {
        self.block(timeout, |worker| worker.protocol.is_over(request).then_some(()));
    }

    /// Cancels a request. Its result must still be taken, and gives the buffer back.
    ///
    /// True means that it ends with `Cancelled` and has had no effect: a receive that was not
    /// matched, or a send or one-sided operation that had not left. After false it ends with its
    /// true outcome. A large send that no receive has matched is taken back when the peer next makes
    /// progress, and also ends with `Cancelled`. Bytes that are already moving go on, and
    /// [`close`](Self::close) stops even those within its time-out.
    pub fn cancel<B: Payload>(&mut self, request: &Request<B>) -> bool {
        self.protocol.cancel(&request.0)
    }

    /// Makes progress until there has been something to do, or a [`Waker`](crate::Waker) has been
    /// used. False if neither happened within `timeout`. For a loop that waits on many requests.
    pub fn wait_for_work(&mut self, timeout: Duration) -> bool {
        let done = |worker: &mut Self, busy| {
            (worker.protocol.tenancy.mailbox.take_wake() || busy).then_some(())
        };
        self.block_with(timeout, true, done).is_some()
    }

    /// Makes progress until `done` gives something, for at least one poll and at most `timeout`.
    #[inline]
    pub(super) fn block<T>(
        &mut self,
        timeout: Duration,
        mut done: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<T> {
        self.block_with(timeout, false, |worker, _| done(worker))
    }

    /// `done` is also told whether the last poll found anything.
    #[inline]
    fn block_with<T>(
        &mut self,
        timeout: Duration,
        is_wakeable: bool,
        mut done: impl FnMut(&mut Self, bool) -> Option<T>,
    ) -> Option<T> {
        if let Some(value) = done(self, false) {
            return Some(value);
        }
        if !timeout.is_zero() {
            self.hush(0);
        }
        // A wait that ends within the first polls never reads the clock.
        let (mut times, mut polls) = (None, if timeout.is_zero() { 1 } else { POLLS });
        loop {
            let mut was_busy = false;
            for _ in 0..polls {
                let busy = self.progress();
                was_busy |= busy;
                if let Some(value) = done(self, busy) {
                    return Some(value);
                }
                if !busy {
                    self.pause();
                }
            }
            self.hush.note_lull();
            let now = Instant::now();
            let (start, last_busy) = times.get_or_insert((now, now));
            let left = timeout.checked_sub(now - *start).filter(|left| !left.is_zero())?;
            if was_busy {
                *last_busy = now;
            }
            polls = self.rest(now - *last_busy, left, is_wakeable);
        }
    }

    /// Polls in close succession keep taking a line, or a socket's lock, from whoever is about to
    /// bring the news.
    #[inline(always)]
    pub(super) fn pause(&self) {
        let count = if self.protocol.has_only_sockets() { 8 } else { 1 };
        (0..count).for_each(|_| std::hint::spin_loop());
    }

    /// Passes some time, after `idle` with nothing to do. Returns how many polls are worth making.
    #[cold]
    fn rest(&mut self, idle: Duration, left: Duration, is_wakeable: bool) -> usize {
        if idle < self.context.shared.settings.spin_time {
            if idle > SPIN {
                std::thread::yield_now();
            }
            return POLLS;
        }
        if self.sleep(left, is_wakeable).is_err() {
            std::thread::sleep(left.min((idle / 8).clamp(SHORTEST_NAP, LONGEST_NAP)));
        }
        2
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

#[cold]
fn timed_out<B>(timeout: Duration) -> Failure<B> {
    let text = format!(
        "the request did not end in {}, and goes on: wait again, or cancel it",
        seconds(timeout)
    );
    Failure { error: Error::new(ErrorKind::TimedOut, text), buffer: None }
}
