//! Locks and threads, as every crate of bellpull uses them.

use std::sync::{Mutex, MutexGuard, PoisonError};

use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;

/// Locks a mutex, even a poisoned one. A panic on one thread must not spread to every user of a card.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The set of this one processor.
pub fn only_cpu(cpu: usize) -> nix::Result<CpuSet> {
    let mut set = CpuSet::new();
    set.set(cpu).map(|()| set)
}

/// Keeps the calling thread on one processor.
pub fn pin_this_thread(cpu: usize) -> nix::Result<()> {
    sched_setaffinity(Pid::from_raw(0), &only_cpu(cpu)?)
}
