//! The worker behind its lock, and how futures and the driver take turns at making progress.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use super::alarm::Alarm;
use super::sleepers::{Id, Sleepers, Want};
use crate::mailbox::lock;
use crate::worker::wait::{POLLS, SPIN};
use crate::{Endpoint, Result, Worker};

/// After this many results with no task giving way, the next future that has to wait gives way at
/// once. After twice as many, so does one that need not wait.
const BUDGET: u32 = 128;
const NO_ONE: Id = 0;

pub struct Shared {
    state: Mutex<State>,
    /// How many threads wait for the lock. A leader does not keep it from them.
    contenders: AtomicU32,
    pub alarm: Arc<Alarm>,
}

pub struct State {
    pub worker: Worker,
    sleepers: Sleepers,
    /// The future that has been woken to make progress for the sleepers.
    leader: Id,
    /// The driver sleeps until the worker has something to do, and no one has used that since.
    is_armed: bool,
    idle_since: Option<Instant>,
    results: u32,
    /// Endpoints whose futures were dropped. They are freed when they have closed.
    pub closing: Vec<Endpoint>,
}

impl State {
    fn wake_due(&mut self) {
        self.sleepers.wake_due(&mut self.worker);
        let protocol = &mut self.worker.protocol;
        self.closing.retain(|&it| protocol.release(it).is_none() && protocol.holds(it));
    }

    /// Leaves the worker to the driver. False if there is something to do.
    fn fall_asleep(&mut self, alarm: &Alarm) -> bool {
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
    fn rouse(&mut self, alarm: &Alarm) {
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
            results: 0,
            closing: Vec::new(),
        };
        Ok(Self { state: state.into(), contenders: 0.into(), alarm })
    }

    pub fn into_worker(self) -> Worker {
        let mut state = self.state.into_inner().unwrap_or_else(PoisonError::into_inner);
        // Only futures that were forgotten are left.
        while state.sleepers.wake_newest(&mut state.worker).is_some() {}
        state.worker.protocol.awaited.clear();
        state.worker
    }

    #[inline(always)]
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.try_lock().unwrap_or_else(|_| self.contend())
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
    fn release(state: MutexGuard<'_, State>) {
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
    fn finish(&self, mut state: MutexGuard<'_, State>) {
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

/// A future's place among the sleepers, while it has one.
pub struct Seat<'a> {
    pub shared: &'a Shared,
    id: Id,
}

impl<'a> Seat<'a> {
    #[inline(always)]
    pub fn new(shared: &'a Shared) -> Self {
        Self { shared, id: NO_ONE }
    }

    /// The waker that it had must be dropped after the lock.
    fn leave(&mut self, state: &mut State) -> Option<Waker> {
        let id = std::mem::replace(&mut self.id, NO_ONE);
        if state.leader == id {
            state.leader = NO_ONE;
        }
        state.sleepers.remove(&mut state.worker, id)
    }

    /// Gives the seat up, and then makes a last call.
    pub fn leave_with(&mut self, call: impl FnOnce(&mut Worker)) {
        self.shared.call(|state| (self.leave(state), call(&mut state.worker)));
    }

    #[inline(always)]
    pub fn poll<T>(
        &mut self,
        task: &mut Context<'_>,
        mut attempt: impl FnMut(&mut Worker) -> Result<T, Want>,
    ) -> Poll<T> {
        let (shared, _old_waker);
        shared = self.shared;
        let mut state = shared.lock();
        if self.id != NO_ONE {
            if state.sleepers.will_wake(self.id, task.waker()) {
                return Poll::Pending;
            }
            _old_waker = self.leave(&mut state);
        }
        state.results += 1;
        if state.results > 2 * BUDGET {
            state.results = 0;
            Shared::release(state);
            task.waker().wake_by_ref();
            return Poll::Pending;
        }
        let may_lead = state.leader == NO_ONE && state.results <= BUDGET;
        let (mut polls, mut is_idle) = (if may_lead { POLLS } else { 0 }, false);
        let want = loop {
            let want = match attempt(&mut state.worker) {
                Ok(value) => {
                    shared.finish(state);
                    return Poll::Ready(value);
                }
                Err(want) => want,
            };
            if polls == 0 {
                break want;
            }
            if is_idle {
                state.worker.pause();
            }
            shared.alarm.note_poll();
            polls = if shared.contenders.load(Relaxed) == 0 { polls - 1 } else { 0 };
            is_idle = !state.worker.progress();
            if !is_idle {
                state.idle_since = None;
                if !state.sleepers.is_empty() {
                    state.wake_due();
                    polls = if state.sleepers.woken.is_empty() { polls } else { 0 };
                }
            }
        };
        self.wait(state, task.waker(), want, may_lead);
        Poll::Pending
    }

    /// Joins the sleepers. If they have no leader and it is too soon for the driver, that wakes it again.
    #[inline(never)]
    fn wait(&mut self, mut guard: MutexGuard<'_, State>, waker: &Waker, want: Want, has_led: bool) {
        let (state, alarm) = (&mut *guard, &self.shared.alarm);
        state.results = 0;
        self.id = state.sleepers.add(&mut state.worker, waker.clone(), want);
        let mut idle = Duration::ZERO;
        if has_led {
            state.wake_due();
            let now = Instant::now();
            idle = now - *state.idle_since.get_or_insert(now);
        }
        let is_tired = has_led
            && idle >= state.worker.context.shared.settings.spin_time
            && state.sleepers.woken.is_empty();
        let is_asleep = is_tired && state.fall_asleep(alarm);
        if !is_asleep {
            state.rouse(alarm);
        }
        Shared::release(guard);
        if idle > SPIN && !is_asleep {
            std::thread::yield_now();
        }
    }
}

impl Drop for Seat<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.id != NO_ONE {
            self.leave_with(|_| {});
        }
    }
}
