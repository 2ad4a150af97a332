//! Messages that wait for a receive.

use super::queues::{Link, Queues};
use super::{Key, Shape};

/// The most shapes that are indexed at once. One more replaces the one that was used longest ago,
/// at the cost of a pass over the waiting messages.
const INDEXES: usize = 8;
/// The order of the first message to arrive. Those that are put back have lower ones.
const FIRST: u64 = 1 << 63;

/// Every waiting message, by its key under one shape.
struct Index {
    shape: Shape,
    queues: Queues,
    links: Vec<Link>,
}

impl Index {
    /// Makes room for the message, and gives its key.
    #[inline]
    fn admit(&mut self, slot: u32, message: &Waiting) -> Key {
        if self.links.len() <= slot as usize {
            self.links.resize((slot as usize + 1).next_power_of_two(), Link::default());
            self.queues.fit(&mut self.links);
        }
        self.shape.key(message.tag, message.source)
    }

    #[inline]
    fn push(&mut self, slot: u32, message: &Waiting) {
        let key = self.admit(slot, message);
        self.queues.push(&mut self.links, slot, key);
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
    /// If there is one, it gets the tag and source of each message that begins to wait.
    pub journal: Option<Vec<(u64, u64)>>,
}

impl Unexpected {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    #[inline]
    fn admit(&mut self, slot: u32, message: Waiting) {
        if self.waiting.len() <= slot as usize {
            self.waiting.resize((slot as usize + 1).next_power_of_two(), None);
        }
        self.waiting[slot as usize] = Some(message);
        self.count += 1;
        if let Some(journal) = &mut self.journal {
            journal.push((message.tag, message.source));
        }
    }

    pub fn push(&mut self, slot: u32, tag: u64, source: u64) {
        let message = Waiting { tag, source, order: FIRST + self.arrivals };
        self.arrivals += 1;
        self.admit(slot, message);
        for index in &mut self.indexes {
            index.push(slot, &message);
        }
    }

    /// Puts a message ahead of all but those that were put back with a lower `order`.
    pub fn put_back(&mut self, slot: u32, tag: u64, source: u64, order: u64) {
        let message = Waiting { tag, source, order };
        self.admit(slot, message);
        let is_older = |&slot: &u32| self.waiting[slot as usize].is_some_and(|it| it.order < order);
        for index in &mut self.indexes {
            let key = index.admit(slot, &message);
            let Index { queues, links, .. } = index;
            let mut front = Vec::new();
            while queues.front(links, &key).filter(is_older).is_some() {
                front.extend(queues.pop(links, &key));
            }
            front.push(slot);
            front.into_iter().rev().for_each(|slot| queues.push_front(links, slot, key));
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
