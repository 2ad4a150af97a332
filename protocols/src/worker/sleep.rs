//! Sleeping until there is something to do: one descriptor for completions, timers, sockets and
//! other threads.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use super::Worker;
use crate::{Error, Result, Waker};

/// The longest sleep. A timer that is set further off may overflow.
const LONGEST: Duration = Duration::from_secs(3600);

pub(super) struct Sleeper {
    epoll: Epoll,
    bell: Arc<EventFd>,
    timer: TimerFd,
    has_sockets: bool,
    has_streams: bool,
}

pub(super) fn failed(errno: nix::Error) -> Error {
    Error::io("preparing the worker to sleep", &errno.into())
}

impl Sleeper {
    fn new(worker: &Worker) -> Result<Self> {
        let completions = worker.inbox.descriptor()?;
        let sleeper = Self {
            epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).map_err(failed)?,
            bell: Arc::new(
                EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)
                    .map_err(failed)?,
            ),
            timer: TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)
                .map_err(failed)?,
            has_sockets: false,
            has_streams: false,
        };
        let model = worker.context.shared.embedded.as_ref().map(|model| model.engine.descriptor());
        let own = [sleeper.bell.as_fd(), sleeper.timer.as_fd()];
        own.into_iter()
            .chain(completions)
            .chain(model)
            .try_for_each(|descriptor| sleeper.add(descriptor))?;
        worker.protocol.tenancy.mailbox.hang_bell(sleeper.bell.clone());
        Ok(sleeper)
    }

    fn add(&self, descriptor: BorrowedFd) -> Result<()> {
        self.epoll.add(descriptor, EpollEvent::new(EpollFlags::EPOLLIN, 0)).map_err(failed)
    }
}

impl Worker {
    /// One descriptor for `poll` or `epoll`, which becomes readable after [`arm`](Self::arm) when
    /// the worker has something to do. Never read it yourself. It fails, with the reason, on a host
    /// that gives no completion events.
    pub fn descriptor(&mut self) -> Result<BorrowedFd<'_>> {
        Ok(self.sleeper()?.epoll.0.as_fd())
    }

    fn sleeper(&mut self) -> Result<&mut Sleeper> {
        let sleeper = self.sleeper.take().map_or_else(|| Sleeper::new(self), Ok)?;
        Ok(self.sleeper.insert(sleeper))
    }

    /// Prepares to sleep on the [descriptor](Self::descriptor). False means that there is something
    /// to do already. After true, no wake-up is lost, if the worker is not called before the sleep.
    /// It ends no request, so results need be looked at only after `progress`.
    ///
    /// ```no_run
    /// # fn wait_until_readable(_: std::os::fd::BorrowedFd<'_>) {}
    /// # let mut worker = bellpull::Context::new()?.worker()?;
    /// let mut request = worker.recv(7, bellpull::Buffer::new(64));
    /// let message = loop {
    ///     worker.progress();
    ///     if let Some(result) = worker.test(&mut request) {
    ///         break result?;
    ///     }
    ///     if worker.arm()? {
    ///         wait_until_readable(worker.descriptor()?);
    ///     }
    /// };
    /// # Ok::<(), bellpull::Error>(())
    /// ```
    pub fn arm(&mut self) -> Result<bool> {
        Ok(self.arm_for(LONGEST)? && !self.protocol.tenancy.mailbox.take_wake())
    }

    /// What another thread needs to wake this worker.
    pub fn waker(&self) -> Waker {
        self.protocol.tenancy.waker()
    }

    /// How long the worker may be left alone if no packet comes. For simulations, and no part of
    /// the API.
    #[doc(hidden)]
    pub fn next_due(&mut self) -> Option<Duration> {
        let now = self.context.shared.now();
        let at_once = self.protocol.can_press_on().then_some(now);
        let deadlines = [at_once, self.protocol.scan(now, true), self.next_deadline(now)];
        deadlines
            .into_iter()
            .flatten()
            .min()
            .map(|deadline| deadline.saturating_duration_since(now))
    }

    /// As `arm`, for a sleep of at most `limit`, which a waker alone does not prevent.
    pub(super) fn arm_for(&mut self, limit: Duration) -> Result<bool> {
        // It is empty unless someone rang.
        let _ = self.sleeper()?.bell.read();
        let now = self.context.shared.now();
        let resend = self.protocol.scan(now, true);
        if self.protocol.can_press_on() || !self.inbox.arm()? {
            return Ok(false);
        }
        let upkeep = self.unaided.as_mut().map(|(sockets, events)| (*sockets = now, *events).1);
        let deadlines = [resend, self.next_deadline(now), upkeep].into_iter().flatten();
        // This comes last, since it passes the arming on to the model.
        let model =
            self.context.shared.embedded.as_ref().and_then(|model| model.engine.next_turn());
        let times = deadlines.map(|deadline| deadline.saturating_duration_since(now)).chain(model);
        let time = times.fold(limit.min(LONGEST).min(self.protocol.arm_streams()), Duration::min);
        let Some(sleeper) = self.sleeper.as_mut().filter(|_| !time.is_zero()) else {
            return Ok(false);
        };
        sleeper
            .timer
            .set(Expiration::OneShot(time.into()), TimerSetTimeFlags::empty())
            .map_err(failed)?;
        if let Some(streams) =
            self.protocol.outbox.streams.descriptor().filter(|_| !sleeper.has_streams)
        {
            sleeper.add(streams)?;
            sleeper.has_streams = true;
        }
        // A helper would watch them for us.
        if let Some(sockets) =
            self.meetings.descriptor().filter(|_| upkeep.is_some() && !sleeper.has_sockets)
        {
            sleeper.add(sockets)?;
            sleeper.has_sockets = true;
        }
        Ok(self.protocol.tenancy.mailbox.fall_asleep())
    }

    /// Sleeps until there is something to do, for at most `limit`. If `is_wakeable`, a wake that
    /// came earlier counts too.
    pub(super) fn sleep(&mut self, limit: Duration, is_wakeable: bool) -> Result<()> {
        if self.arm_for(limit)? && !(is_wakeable && self.protocol.tenancy.mailbox.is_woken()) {
            // An error is a signal's interruption.
            let _ = self.sleeper()?.epoll.wait(&mut [EpollEvent::empty()], EpollTimeout::NONE);
        }
        Ok(())
    }
}
