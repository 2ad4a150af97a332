//! Receives that wait for a message.

use super::queues::{Linked, Queues};
use super::{Key, Shape};

/// Unused shapes are kept up to this many, so that a program with a few never adds or removes one.
const KEPT_SHAPES: usize = 4;

/// An index of the posted receives among the caller's request slots.
#[derive(Default)]
pub struct Posted {
    queues: Queues,
    /// Each shape, and how many receives have it.
    shapes: Vec<(Shape, usize)>,
}

impl Posted {
    /// Call this whenever there are more slots.
    pub fn fit(&mut self, slots: &mut [impl Linked]) {
        self.queues.fit(slots);
    }

    #[inline(always)]
    pub fn push(&mut self, slots: &mut [impl Linked], slot: u32, key: Key) {
        match self.shapes.iter_mut().find(|(shape, _)| *shape == key.shape()) {
            Some((_, count)) => *count += 1,
            None => self.add_shape(key.shape()),
        }
        self.queues.push(slots, slot, key);
    }

    #[cold]
    fn add_shape(&mut self, shape: Shape) {
        self.shapes.push((shape, 1));
    }

    #[inline(always)]
    pub fn remove(&mut self, slots: &mut [impl Linked], slot: u32) {
        self.queues.remove(slots, slot);
        let shape = slots[slot as usize].link().key.shape();
        if let Some(at) = self.shapes.iter().position(|(other, _)| *other == shape) {
            self.shapes[at].1 -= 1;
            if self.shapes.len() > KEPT_SHAPES && self.shapes[at].1 == 0 {
                self.shapes.swap_remove(at);
            }
        }
    }

    /// Takes the receive that a message goes to: of those that match, the first by `order`.
    #[inline(always)]
    pub fn take<T: Linked>(
        &mut self,
        slots: &mut [T],
        tag: u64,
        source: u64,
        order: impl Fn(&T) -> u64,
    ) -> Option<u32> {
        let mut first = None;
        for (shape, _) in self.shapes.iter().filter(|(_, count)| *count > 0) {
            let Some(slot) = self.queues.front(slots, &shape.key(tag, source)) else { continue };
            if first.is_none_or(|other: u32| {
                order(&slots[slot as usize]) < order(&slots[other as usize])
            }) {
                first = Some(slot);
            }
        }
        self.remove(slots, first?);
        first
    }
}
