//! Keeps the order among receives that have no buffer yet, and so cannot be posted.

use std::collections::{HashMap, VecDeque};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use parking_lot::Mutex;

use crate::signal::Signal;
use crate::transfer::Wanted;

/// A line for each kind of message that is wanted. Only the first in it asks the worker.
#[derive(Default)]
pub struct Lines(Mutex<HashMap<Wanted, VecDeque<Arc<Signal>>>>);

/// A place in a line, until it is dropped.
pub struct Place<'a> {
    lines: &'a Lines,
    wanted: Wanted,
    signal: &'a Arc<Signal>,
}

impl Lines {
    pub fn join<'a>(&'a self, wanted: Wanted, signal: &'a Arc<Signal>) -> Place<'a> {
        self.0.lock().entry(wanted).or_default().push_back(signal.clone());
        Place { lines: self, wanted, signal }
    }
}

impl Place<'_> {
    pub async fn until_first(&self) {
        poll_fn(|_| {
            let lines = self.lines.0.lock();
            match lines.get(&self.wanted).and_then(VecDeque::front) {
                Some(first) if !Arc::ptr_eq(first, self.signal) => Poll::Pending,
                _ => Poll::Ready(()),
            }
        })
        .await;
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut lines = self.lines.0.lock();
        let Some(line) = lines.get_mut(&self.wanted) else { return };
        let Some(at) = line.iter().position(|it| Arc::ptr_eq(it, self.signal)) else { return };
        line.remove(at);
        match line.front() {
            None => _ = lines.remove(&self.wanted),
            Some(next) if at == 0 => next.ring(),
            Some(_) => {}
        }
    }
}
