//! One future's turns at the worker: it tries, polls for all if no other does, and else sleeps.

use std::cell::Cell;
use std::sync::MutexGuard;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use super::shared::{NO_ONE, Shared, State};
use super::sleepers::{Id, Want};
use crate::Worker;
use crate::worker::wait::{POLLS, SPIN};

/// After this many results with no task giving way, the next future that has to wait gives way at
/// once. After twice as many, so does one that need not wait.
const BUDGET: u32 = 128;

thread_local!(static RESULTS: Cell<u32> = const { Cell::new(0) });

/// How many there have been since a task on this thread last gave way, with this one.
#[inline(always)]
fn count_result() -> u32 {
    RESULTS.set(RESULTS.get() + 1);
    RESULTS.get()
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

    /// Whether `attempt` succeeds, if it is this future's turn and it has not begun to wait.
    #[inline(always)]
    pub fn try_at_once(&mut self, attempt: impl FnOnce(&mut Worker) -> bool) -> bool {
        self.id == NO_ONE
            && count_result() <= 2 * BUDGET
            && self.shared.call(
                #[inline(always)]
                |state| attempt(&mut state.worker),
            )
    }

    #[inline(always)]
    pub fn poll<T>(
        &mut self,
        task: &mut Context<'_>,
        attempt: impl FnMut(&mut Worker) -> Result<T, Want>,
    ) -> Poll<T> {
        self.reach(task, attempt).map(|(state, value)| (self.shared.finish(state), value).1)
    }

    /// Repeats `attempt` for a while. With its value comes the lock, for [`Shared::finish`]. Whoever
    /// wants a large value takes it afterwards, which saves copying it through every layer.
    #[inline(always)]
    pub fn reach<T>(
        &mut self,
        task: &mut Context<'_>,
        mut attempt: impl FnMut(&mut Worker) -> Result<T, Want>,
    ) -> Poll<(MutexGuard<'a, State>, T)> {
        let shared = self.shared;
        let mut state = shared.lock();
        if self.id != NO_ONE {
            if state.sleepers.will_wake(self.id, task.waker()) {
                return Poll::Pending;
            }
            if let Some(old) = self.leave(&mut state) {
                Shared::release(state);
                drop(old);
                state = shared.lock();
            }
        }
        let results = count_result();
        if results > 2 * BUDGET {
            RESULTS.set(0);
            Shared::release(state);
            task.waker().wake_by_ref();
            return Poll::Pending;
        }
        let may_lead = state.leader == NO_ONE && results <= BUDGET;
        let (mut polls, mut is_idle) = (if may_lead { POLLS } else { 0 }, false);
        let want = loop {
            let want = match attempt(&mut state.worker) {
                Ok(value) => return Poll::Ready((state, value)),
                Err(want) => want,
            };
            if polls == 0 {
                break want;
            }
            if is_idle {
                state.worker.pause();
            } else if polls == POLLS && state.idle_since.is_none() {
                // A request has had a turn at the lock of its own, to start.
                state.worker.hush(matches!(want, Want::Request(_)).into());
            }
            shared.alarm.note_poll();
            polls = if shared.contenders.load(Relaxed) == 0 { polls - 1 } else { 0 };
            is_idle = !match want {
                Want::Active => state.worker.progress_towards_task(),
                _ => state.worker.progress(),
            };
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
        RESULTS.set(0);
        self.id = state.sleepers.add(&mut state.worker, waker.clone(), want);
        let mut idle = Duration::ZERO;
        if has_led {
            state.worker.hush.note_lull();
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
