//! The futures that wait to be woken, and what each waits for.

use std::collections::{BTreeMap, BTreeSet};
use std::task::Waker;
use std::time::Instant;

use crate::logic::matching::{ANY_SOURCE, Key};
use crate::meeting::Door;
use crate::{Endpoint, State, Worker};

/// Names one sleep of a future. They start at 1.
pub type Id = u64;

#[derive(Clone, Copy)]
pub enum Want {
    /// The end of the request in this slot.
    Request(u32),
    /// A tagged message that no receive takes, or the end of the key's source.
    Message(Key),
    Active,
    Caller(Door),
    /// That the endpoint has opened, or never will.
    Open(Endpoint),
    /// That it can be freed.
    Over(Endpoint),
    /// The end of any watched endpoint.
    Ending,
    Flush(Endpoint),
    /// Room for so many bytes in the endpoint's backlog, or else the deadline.
    Room(Endpoint, usize, Option<Instant>),
}

impl Want {
    fn is_due(self, worker: &mut Worker) -> bool {
        let Worker { protocol, meetings, .. } = worker;
        match self {
            Self::Request(_) | Self::Message(_) => false,
            Self::Active => protocol.active_count() > 0,
            Self::Caller(door) => meetings.has_caller(door) || protocol.check_card().is_err(),
            Self::Open(endpoint) => protocol.state(endpoint) != Ok(State::Connecting),
            Self::Over(endpoint) => protocol.is_endpoint_over(endpoint),
            Self::Ending => protocol.has_ended(),
            Self::Flush(endpoint) => protocol.flushed(endpoint).is_some(),
            Self::Room(to, len, deadline) => {
                protocol.has_room(to, len) || deadline.is_some_and(|it| it <= Instant::now())
            }
        }
    }
}

/// Any number may wait for requests and messages, which are looked up. The others are asked in turn.
#[derive(Default)]
pub struct Sleepers {
    all: BTreeMap<Id, (Waker, Want)>,
    last: Id,
    by_request: Vec<Id>,
    by_key: BTreeSet<([u64; 3], Id)>,
    /// How many keys have each mask, with a source and without.
    shapes: BTreeMap<(u64, bool), usize>,
    others: BTreeSet<Id>,
    due: Vec<Id>,
    /// These are to be used once the worker's lock is released.
    pub woken: Vec<Waker>,
}

fn words(key: Key) -> [u64; 3] {
    [key.tag, key.mask, key.source]
}

fn shape(key: Key) -> (u64, bool) {
    (key.mask, key.source != ANY_SOURCE)
}

impl Sleepers {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn add(&mut self, worker: &mut Worker, waker: Waker, want: Want) -> Id {
        self.last += 1;
        let id = self.last;
        self.all.insert(id, (waker, want));
        match want {
            Want::Request(slot) => {
                worker.protocol.set_awaited(slot, true);
                self.by_request.resize(self.by_request.len().max(slot as usize + 1), 0);
                self.by_request[slot as usize] = id;
            }
            Want::Message(key) => {
                worker.protocol.journal().get_or_insert_default();
                self.by_key.insert((words(key), id));
                *self.shapes.entry(shape(key)).or_default() += 1;
            }
            _ => _ = self.others.insert(id),
        }
        id
    }

    pub fn remove(&mut self, worker: &mut Worker, id: Id) -> Option<Waker> {
        let (waker, want) = self.all.remove(&id)?;
        match want {
            Want::Request(slot) => worker.protocol.set_awaited(slot, false),
            Want::Message(key) => {
                self.by_key.remove(&(words(key), id));
                self.shapes.entry(shape(key)).and_modify(|count| *count -= 1);
                self.shapes.retain(|_, count| *count > 0);
                worker.protocol.journal().take_if(|_| self.by_key.is_empty());
            }
            _ => _ = self.others.remove(&id),
        }
        Some(waker)
    }

    /// Whether that sleep goes on, and will end by this waker.
    pub fn will_wake(&self, id: Id, waker: &Waker) -> bool {
        self.all.get(&id).is_some_and(|(ours, _)| ours.will_wake(waker))
    }

    fn wake(&mut self, worker: &mut Worker, id: Id) {
        let waker = self.remove(worker, id);
        self.woken.extend(waker);
    }

    /// Wakes the one that began to wait last, whose wait is likely the shortest.
    pub fn wake_newest(&mut self, worker: &mut Worker) -> Option<Id> {
        let id = *self.all.last_key_value()?.0;
        self.wake(worker, id);
        Some(id)
    }

    /// Wakes those whose wait may be over.
    #[inline(never)]
    pub fn wake_due(&mut self, worker: &mut Worker) {
        let mut due = std::mem::take(&mut self.due);
        due.extend(worker.protocol.awaited.drain(..).map(|slot| self.by_request[slot as usize]));
        for (tag, source) in worker.protocol.journal().iter_mut().flat_map(|it| it.drain(..)) {
            for &(mask, by_source) in self.shapes.keys() {
                let source = if by_source { source } else { ANY_SOURCE };
                let key = words(Key { tag: tag & mask, mask, source });
                due.extend(self.by_key.range((key, 0)..=(key, Id::MAX)).map(|it| it.1));
            }
        }
        if std::mem::take(&mut worker.protocol.has_lost_source) {
            let is_lost = |it: &&([u64; 3], Id)| !worker.protocol.may_hear_from(it.0[2]);
            due.extend(self.by_key.iter().filter(is_lost).map(|it| it.1));
        }
        due.extend(self.others.iter().filter(|id| self.all[id].1.is_due(worker)));
        due.drain(..).for_each(|id| self.wake(worker, id));
        self.due = due;
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let of = |id| if let Want::Room(.., deadline) = self.all[id].1 { deadline } else { None };
        self.others.iter().filter_map(of).min()
    }
}
