//! A hash table of first-in, first-out queues, threaded through the caller's slots.
//!
//! A bucket chains the heads of queues with different keys, and each queue is a ring of its own.
//! So any number of entries with one key never lengthen the search for another.

use super::Key;
use crate::logic::slab::NONE;

/// Spreads a counter evenly, in whichever bits of the tag it is: as a fraction of 2^64, shifted up
/// by any of 0 to 47 bits, its continued fraction starts with no term over 18. The golden ratio is
/// good only unshifted, and gives chains of 15 for a counter at bit 16.
const SPREAD: u64 = 0xda8d_29dc_b92c_36a3;

/// The part of a slot that [`Queues`] owns.
#[derive(Clone, Copy, Debug, Default)]
pub struct Link {
    pub key: Key,
    next: u32,
    previous: u32,
    /// In the head of a queue, the head of the bucket's next one.
    chain: u32,
}

/// A slot that can be in a queue.
pub trait Linked {
    fn link(&self) -> &Link;
    fn link_mut(&mut self) -> &mut Link;
}

impl Linked for Link {
    #[inline(always)]
    fn link(&self) -> &Link {
        self
    }

    #[inline(always)]
    fn link_mut(&mut self) -> &mut Link {
        self
    }
}

pub struct Queues {
    /// A power of two of them.
    buckets: Vec<u32>,
    /// Takes a hash's top bits to a bucket.
    shift: u32,
}

impl Default for Queues {
    fn default() -> Self {
        Self::with_buckets(32)
    }
}

impl Queues {
    fn with_buckets(count: usize) -> Self {
        Self { buckets: vec![NONE; count], shift: u64::BITS - count.ilog2() }
    }

    #[inline(always)]
    fn bucket(&self, key: &Key) -> usize {
        let mixed = key.tag ^ key.mask ^ key.source.rotate_left(32);
        (mixed.wrapping_mul(SPREAD) >> self.shift) as usize
    }

    /// The head of `key`'s queue, and the head before it in the bucket.
    #[inline(always)]
    fn find(&self, slots: &[impl Linked], bucket: usize, key: &Key) -> (u32, u32) {
        let (mut head, mut before) = (self.buckets[bucket], NONE);
        while let Some(link) = slots.get(head as usize).map(Linked::link) {
            if link.key == *key {
                break;
            }
            (head, before) = (link.chain, head);
        }
        (head, before)
    }

    /// The oldest slot with this key.
    #[inline(always)]
    pub fn front(&self, slots: &[impl Linked], key: &Key) -> Option<u32> {
        Some(self.find(slots, self.bucket(key), key).0).filter(|&head| head != NONE)
    }

    /// Puts `slot` at the back of `key`'s queue.
    #[inline(always)]
    pub fn push(&mut self, slots: &mut [impl Linked], slot: u32, key: Key) {
        let bucket = self.bucket(&key);
        let head = self.find(slots, bucket, &key).0;
        if head == NONE {
            let chain = std::mem::replace(&mut self.buckets[bucket], slot);
            *slots[slot as usize].link_mut() = Link { key, next: slot, previous: slot, chain };
        } else {
            let last = std::mem::replace(&mut slots[head as usize].link_mut().previous, slot);
            slots[last as usize].link_mut().next = slot;
            *slots[slot as usize].link_mut() =
                Link { key, next: head, previous: last, chain: NONE };
        }
    }

    /// Puts `slot` at the front of `key`'s queue.
    pub fn push_front(&mut self, slots: &mut [impl Linked], slot: u32, key: Key) {
        self.push(slots, slot, key);
        let bucket = self.bucket(&key);
        let (head, before) = self.find(slots, bucket, &key);
        // The queue is a ring, so its last becomes its first.
        slots[slot as usize].link_mut().chain = slots[head as usize].link().chain;
        match slots.get_mut(before as usize) {
            Some(before) => before.link_mut().chain = slot,
            None => self.buckets[bucket] = slot,
        }
    }

    /// Takes `slot` out of its queue, wherever in it it is.
    #[inline(always)]
    pub fn remove(&mut self, slots: &mut [impl Linked], slot: u32) {
        let key = slots[slot as usize].link().key;
        let bucket = self.bucket(&key);
        let place = self.find(slots, bucket, &key);
        self.unlink(slots, slot, bucket, place);
    }

    /// Takes the oldest slot with this key.
    #[inline(always)]
    pub fn pop(&mut self, slots: &mut [impl Linked], key: &Key) -> Option<u32> {
        let bucket = self.bucket(key);
        let place @ (head, _) = self.find(slots, bucket, key);
        slots.get(head as usize)?;
        self.unlink(slots, head, bucket, place);
        Some(head)
    }

    /// Offers the slots with this key to `take`, oldest first, for as long as it gives
    /// `Some(true)`. One for which it gives `None` stays. Returns how many were taken.
    #[inline(always)]
    pub fn pop_while<T: Linked>(
        &mut self,
        slots: &mut [T],
        key: &Key,
        mut take: impl FnMut(&mut [T], u32) -> Option<bool>,
    ) -> usize {
        let bucket = self.bucket(key);
        let (head, before) = self.find(slots, bucket, key);
        let Some(&Link { previous: last, chain, .. }) = slots.get(head as usize).map(T::link)
        else {
            return 0;
        };
        let (mut front, mut count) = (head, 0);
        while let Some(goes_on) = take(slots, front) {
            (front, count) = (slots[front as usize].link().next, count + 1);
            if front == head || !goes_on {
                break;
            }
        }
        let heir = if count > 0 && front == head {
            chain
        } else {
            slots[last as usize].link_mut().next = front;
            let link = slots[front as usize].link_mut();
            (link.previous, link.chain) = (last, chain);
            front
        };
        match slots.get_mut(before as usize) {
            Some(before) => before.link_mut().chain = heir,
            None => self.buckets[bucket] = heir,
        }
        count
    }

    #[inline(always)]
    fn unlink(
        &mut self,
        slots: &mut [impl Linked],
        slot: u32,
        bucket: usize,
        (head, before): (u32, u32),
    ) {
        let Link { next, previous, chain, .. } = *slots[slot as usize].link();
        let mut heir = chain;
        if next != slot {
            slots[previous as usize].link_mut().next = next;
            let link = slots[next as usize].link_mut();
            link.previous = previous;
            if head != slot {
                return;
            }
            (link.chain, heir) = (chain, next);
        }
        match slots.get_mut(before as usize) {
            Some(before) => before.link_mut().chain = heir,
            None => self.buckets[bucket] = heir,
        }
    }

    /// Grows to two buckets for each slot, which keeps chains short.
    pub fn fit(&mut self, slots: &mut [impl Linked]) {
        if self.buckets.len() >= 2 * slots.len() {
            return;
        }
        let old =
            std::mem::replace(self, Self::with_buckets((2 * slots.len()).next_power_of_two()));
        for mut head in old.buckets {
            while let Some(link) = slots.get_mut(head as usize).map(Linked::link_mut) {
                let bucket = self.bucket(&link.key);
                let first = std::mem::replace(&mut self.buckets[bucket], head);
                head = std::mem::replace(&mut link.chain, first);
            }
        }
    }
}
