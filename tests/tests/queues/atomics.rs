//! Fetch-add and compare-swap.

use bellpull::ErrorKind;
use bellpull::raw::{Access, Device, Operation, Post};
use bellpull_tests::bench::roce;

use crate::rig::{assert_invalid, every_pair, pair, pair_of};

const START: u64 = 0x0102_0304_0506_07ff;

#[test]
fn fetch_add_adds_and_gives_the_old_value_in_the_hosts_order() {
    for (mut a, mut b) in every_pair() {
        b.memory.store(64, START).unwrap();
        a.fetch_add((8, 8), b.at(64), 1, Post::unsignalled(0)).unwrap();
        a.fetch_add((32, 8), b.at(64), u64::MAX - 9, Post::signalled(1)).unwrap();
        assert_eq!(a.done(1).operation(), Operation::Atomic);
        a.take(8, &START.to_ne_bytes());
        a.take(32, &(START + 1).to_ne_bytes());
        b.take(64, &(START - 9).to_ne_bytes());
    }
}

#[test]
fn compare_swap_swaps_only_on_a_match() {
    for (mut a, mut b) in every_pair() {
        b.memory.store(64, START).unwrap();
        for (expected, after) in [(START.swap_bytes(), START), (START, 0x1122)] {
            let old = a.sge((8, 8));
            // SAFETY: see `End`.
            unsafe { a.qp.compare_swap(old, b.at(64), expected, 0x1122, Post::signalled(1)) }
                .unwrap();
            assert_eq!(a.done(1).operation(), Operation::Atomic);
            a.take(8, &START.to_ne_bytes());
            assert_eq!(b.memory.load(64), Ok(after));
        }
    }
}

#[test]
fn more_atomics_than_the_read_depth_each_happen_once_on_a_lossy_wire() {
    let (mut a, b) = pair();
    for card in [&a.card, &b.card] {
        card.model.inject("drop=0.05".parse().unwrap());
        card.model.inject("duplicate=0.1".parse().unwrap());
    }
    for n in 0..200 {
        a.fetch_add((n * 8, 8), b.at(0), 1, Post::signalled(n as u64)).unwrap();
    }
    for n in 0..200 {
        a.done(n);
        assert_eq!(a.memory.load(n as usize * 8), Ok(n));
    }
    assert_eq!(b.memory.load(0), Ok(200));
    assert!(a.card.model.statistics().retries > 0);
}

#[test]
fn a_misaligned_or_wrongly_sized_atomic_is_refused_before_it_is_posted() {
    let (mut a, b) = pair();
    for (old, word) in [((0, 8), 4), ((0, 7), 0), ((0, 9), 0), ((0, 0), 0)] {
        assert_invalid(a.fetch_add(old, b.at(word), 1, Post::signalled(1)), "multiple of 8");
    }
    assert_eq!(a.qp.free(), 256);
}

#[test]
fn a_card_without_atomics_says_so() {
    let (mut a, b) = pair_of(&roce(&[("atomic", 0)]), &Device::builder());
    let posted = a.fetch_add((0, 8), b.at(0), 1, Post::signalled(1));
    assert_eq!(posted.unwrap_err().kind(), ErrorKind::Unsupported);
    let region = a.device.alloc(8, Access::LOCAL.remote_atomic());
    assert_eq!(region.unwrap_err().kind(), ErrorKind::Unsupported);
}
