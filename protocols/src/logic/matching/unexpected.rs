//! Messages that wait for a receive.

use super::queues::{Link, Queues};
use super::{Key, Shape};

/// The most shapes that are indexed at once. One more replaces the one that was used longest ago,
/// at the cost of a pass over the waiting messages.
const INDEXES: usize = 8;

/// Every waiting message, by its key under one shape.
struct Index {
    shape: Shape,
    queues: Queues,
    links: Vec<Link>,
}

impl Index {
    #[inline]
    fn push(&mut self, slot: u32, message: &Waiting) {
        if self.links.len() <= slot as usize {
            self.links.resize((slot as usize + 1).next_power_of_two(), Link::default());
            self.queues.fit(&mut self.links);
        }
        self.queues.push(&mut self.links, slot, self.shape.key(message.tag, message.source));
    }
}

#[derive(Clone, Copy)]
struct Waiting {
    tag: u64,
    source: u64,
    order: u64,
}

/// An index of the waiting messages among the caller's message slots.
#[derive(Default)]
pub struct Unexpected {
    count: usize,
    arrivals: u64,
    waiting: Vec<Option<Waiting>>,
    /// The one that was used last comes first.
    indexes: Vec<Index>,
}

impl Unexpected {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn push(&mut self, slot: u32, tag: u64, source: u64) {
        if self.waiting.len() <= slot as usize {
            self.waiting.resize((slot as usize + 1).next_power_of_two(), None);
        }
        let message = Waiting { tag, source, order: self.arrivals };
        self.waiting[slot as usize] = Some(message);
        self.arrivals += 1;
        self.count += 1;
        for index in &mut self.indexes {
            index.push(slot, &message);
        }
    }

    /// The oldest message that `key` takes.
    pub fn find(&mut self, key: &Key) -> Option<u32> {
        if self.is_empty() {
            return None;
        }
        match self.indexes.iter().position(|index| index.shape == key.shape()) {
            Some(0) => {}
            Some(at) => self.indexes[..=at].rotate_right(1),
            None => self.add_index(key.shape()),
        }
        let index = &self.indexes[0];
        index.queues.front(&index.links, key)
    }

    pub fn remove(&mut self, slot: u32) {
        self.waiting[slot as usize] = None;
        self.count -= 1;
        for index in &mut self.indexes {
            index.queues.remove(&mut index.links, slot);
        }
    }

    #[cold]
    fn add_index(&mut self, shape: Shape) {
        let slots = (0..).zip(&self.waiting);
        let mut messages: Vec<_> =
            slots.filter_map(|(slot, message)| Some((slot, (*message)?))).collect();
        messages.sort_unstable_by_key(|(_, message)| message.order);
        let mut index = Index { shape, queues: Queues::default(), links: Vec::new() };
        for (slot, message) in &messages {
            index.push(*slot, message);
        }
        self.indexes.truncate(INDEXES - 1);
        self.indexes.insert(0, index);
    }
}
