//! The worker behind its lock, and how futures and the driver take turns at making progress.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::{Duration, Instant};

use super::alarm::Alarm;
use super::sleepers::{Id, Sleepers};
use crate::mailbox::lock;
use crate::worker::wait::POLLS;
use crate::{Endpoint, Result, Worker};

pub const NO_ONE: Id = 0;

pub struct Shared {
    state: Mutex<State>,
    /// How many threads wait for the lock. A leader does not keep it from them.
    pub contenders: AtomicU32,
    pub alarm: Arc<Alarm>,
}

pub struct State {
    pub worker: Worker,
    pub sleepers: Sleepers,
    /// The future that has been woken to make progress for the sleepers.
    pub leader: Id,
    /// The driver sleeps until the worker has something to do, and no one has used that since.
    is_armed: bool,
    pub idle_since: Option<Instant>,
    /// Endpoints whose futures were dropped. They are freed when they have closed.
    pub closing: Vec<Endpoint>,
}

impl State {
    pub fn wake_due(&mut self) {
        self.sleepers.wake_due(&mut self.worker);
        let protocol = &mut self.worker.protocol;
        self.closing.retain(|&it| protocol.release(it).is_none() && protocol.holds(it));
    }

    /// Leaves the worker to the driver. False if there is something to do.
    pub fn fall_asleep(&mut self, alarm: &Alarm) -> bool {
        let deadline = self.sleepers.next_deadline();
        let limit = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        match self.worker.arm_for(limit.unwrap_or(Duration::MAX)) {
            Ok(false) => return false,
            Ok(true) => alarm.listen(),
            Err(_) => alarm.nap(),
        }
        self.is_armed = true;
        true
    }

    /// The worker has been used, so its descriptor no longer tells of everything.
    #[inline(always)]
    pub fn rouse(&mut self, alarm: &Alarm) {
        if self.is_armed {
            self.is_armed = false;
            alarm.nap();
        }
    }

    /// Sees to it that sleepers have a leader or the driver, and moves the wakers to `woken`.
    fn hand_over(&mut self, woken: &mut Vec<Waker>) {
        if !self.is_armed && self.leader == NO_ONE {
            self.leader = self.sleepers.wake_newest(&mut self.worker).unwrap_or(NO_ONE);
        }
        woken.append(&mut self.sleepers.woken);
    }
}

impl Shared {
    pub fn new(mut worker: Worker) -> Result<Self> {
        let alarm = Arc::new(Alarm::new(&mut worker)?);
        let state = State {
            worker,
            sleepers: Sleepers::default(),
            leader: NO_ONE,
            is_armed: false,
            idle_since: None,
            closing: Vec::new(),
        };
        Ok(Self { state: state.into(), contenders: 0.into(), alarm })
    }

    pub fn into_worker(self) -> Worker {
        let mut state = self.state.into_inner().unwrap_or_else(PoisonError::into_inner);
        // Only futures that were forgotten are left.
        while state.sleepers.wake_newest(&mut state.worker).is_some() {}
        state.worker.protocol.awaited.clear();
        // No one is left to hear how these end.
        state.closing.into_iter().for_each(|endpoint| _ = state.worker.close(endpoint));
        state.worker
    }

    #[inline(always)]
    pub fn lock(&self) -> MutexGuard<'_, State> {
        // The error of a poisoned lock holds it, and so must go first.
        self.state.try_lock().ok().unwrap_or_else(|| self.contend())
    }

    #[cold]
    fn contend(&self) -> MutexGuard<'_, State> {
        self.contenders.fetch_add(1, Relaxed);
        let state = lock(&self.state);
        self.contenders.fetch_sub(1, Relaxed);
        state
    }

    /// Wakers are used and dropped only after the lock, since they may run any code.
    #[inline(always)]
    pub fn release(state: MutexGuard<'_, State>) {
        #[inline(never)]
        fn wake(mut state: MutexGuard<'_, State>) {
            thread_local!(static WOKEN: std::cell::Cell<Vec<Waker>> = const { std::cell::Cell::new(Vec::new()) });
            let mut woken = WOKEN.try_with(std::cell::Cell::take).unwrap_or_default();
            state.hand_over(&mut woken);
            drop(state);
            woken.drain(..).for_each(Waker::wake);
            let _ = WOKEN.try_with(|spare| spare.set(woken));
        }
        if !state.sleepers.is_empty() || !state.sleepers.woken.is_empty() {
            wake(state);
        }
    }

    /// For a call that changes nothing.
    pub fn look<T>(&self, call: impl FnOnce(&Worker) -> T) -> T {
        call(&self.lock().worker)
    }

    /// For a call that does not wait.
    #[inline(always)]
    pub fn call<T>(&self, call: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.lock();
        let value = call(&mut state);
        self.finish(state);
        value
    }

    #[inline(always)]
    pub fn finish(&self, mut state: MutexGuard<'_, State>) {
        state.idle_since = None;
        state.rouse(&self.alarm);
        Self::release(state);
    }

    /// The driver's turn. True if there is more to do at once.
    pub fn drive(&self, woken: &mut Vec<Waker>) -> bool {
        if self.alarm.take_poll() {
            self.alarm.nap();
            return false;
        }
        let mut state = self.lock();
        // A leader that has not polled for so long may never.
        (state.is_armed, state.leader) = (false, NO_ONE);
        let is_busy = (0..POLLS).all(|_| {
            let is_busy = state.worker.progress();
            state.idle_since.take_if(|_| is_busy);
            state.wake_due();
            is_busy && state.sleepers.woken.is_empty() && self.contenders.load(Relaxed) == 0
        });
        // A future that is woken will use the worker, and that would undo the arming.
        let has_woken = !state.sleepers.woken.is_empty();
        let has_more = !has_woken && (is_busy || !state.fall_asleep(&self.alarm));
        state.hand_over(woken);
        if has_woken {
            self.alarm.nap();
        }
        has_more
    }
}
