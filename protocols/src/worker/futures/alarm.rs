//! The one descriptor on which the driver sleeps. Futures set it without waking the driver.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use crate::worker::sleep::failed;
use crate::{Error, Result, Worker};

/// How often the driver looks whether futures are still polling.
const NAP: Duration = Duration::from_millis(1);

pub struct Alarm {
    epoll: Epoll,
    timer: TimerFd,
    /// The worker's descriptor, unless the host gives no completion events.
    worker: Option<OwnedFd>,
    /// A future has made progress since the driver last looked.
    has_polled: AtomicBool,
}

impl Alarm {
    pub fn new(worker: &mut Worker) -> Result<Self> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).map_err(failed)?;
        let timer =
            TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC).map_err(failed)?;
        let edge = EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0);
        epoll.add(&timer, edge).map_err(failed)?;
        let worker = worker.descriptor().ok().map(|it| it.try_clone_to_owned()).transpose();
        let worker = worker.map_err(|error| Error::io("making the worker async", &error))?;
        if let Some(worker) = &worker {
            epoll.add(worker, EpollEvent::empty()).map_err(failed)?;
        }
        Ok(Self { epoll, timer, worker, has_polled: false.into() })
    }

    fn set(&self, time: Duration) {
        // It fails only for a time that is out of range.
        let _ = self.timer.set(Expiration::OneShot(time.into()), TimerSetTimeFlags::empty());
    }

    /// Has it go off in a moment.
    pub fn nap(&self) {
        self.set(NAP);
    }

    pub fn ring(&self) {
        self.set(Duration::from_nanos(1));
    }

    /// Has it go off once, when the worker has something to do. The worker must be armed.
    pub fn listen(&self) {
        self.has_polled.store(false, Relaxed);
        let mut once = EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLONESHOT, 0);
        if self.worker.as_ref().is_none_or(|it| self.epoll.modify(it, &mut once).is_err()) {
            self.nap();
        }
    }

    #[inline(always)]
    pub fn note_poll(&self) {
        self.has_polled.store(true, Relaxed);
    }

    pub fn take_poll(&self) -> bool {
        self.has_polled.swap(false, Relaxed)
    }

    /// Waits for it to go off, and silences it.
    pub fn wait(&self, timeout: EpollTimeout) {
        // An error is a signal's interruption.
        let _ = self.epoll.wait(&mut [EpollEvent::empty(); 2], timeout);
    }
}

impl AsRawFd for Alarm {
    fn as_raw_fd(&self) -> RawFd {
        self.epoll.0.as_raw_fd()
    }
}
