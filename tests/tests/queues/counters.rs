//! Q1. Traffic across the wrap of every counter, and of every ring.

use bellpull::raw::{Device, Post};
use bellpull_tests::bench::pattern;

use crate::datagrams::{recv, ud_pair};
use crate::rig::{connect, fill_ring, pair, pair_with};

#[test]
fn the_send_and_shared_receive_counters_cross_16_bits_with_exact_counts() {
    let (mut a, mut b) = pair_with(Device::builder().send_depth(16).recv_depth(16));
    // Batches of 15 do not divide 2^16, so the wrap falls inside one.
    for batch in 0..(1u64 << 16) / 15 + 3 {
        for n in 0..15 {
            assert_eq!((a.qp.free(), b.srq.free()), (16 - n, 15 - n));
            let id = batch * 15 + n as u64;
            b.recv(&[(n * 8, 8)], id).unwrap();
            a.qp.send_inline(&id.to_ne_bytes(), Post::signalled(id)).unwrap();
        }
        for (n, id) in (batch * 15..).take(15).enumerate() {
            a.done(id);
            b.done(id);
            assert_eq!((a.qp.free(), b.srq.free(), b.memory.load(n * 8)), (n + 2, n + 1, Ok(id)));
        }
    }
}

#[test]
fn a_queue_pairs_own_receive_counter_crosses_16_bits() {
    let (mut a, mut b) = pair_with(Device::builder().recv_depth(8));
    let (mut ours, mut theirs, to) = ud_pair(&a, &b);
    for batch in 0..(1u64 << 16) / 7 + 3 {
        assert_eq!(fill_ring(|n| recv(&b, &mut theirs, &[(n as usize * 48, 48)], n)), 7);
        for n in 0..7 {
            ours.send_inline(&(batch + n).to_ne_bytes(), &to, Post::signalled(n)).unwrap();
        }
        for n in 0..7 {
            a.done(n);
            b.done(n);
            assert_eq!(b.memory.load(n as usize * 48 + 40), Ok(batch + n));
        }
    }
}

#[test]
fn the_completion_counter_crosses_24_bits() {
    const BATCH: u64 = 4000;
    let (mut a, _b) = pair_with(Device::builder().send_depth(4096).recv_depth(2).cq_depth(1));
    // A flush is the completion that costs the model least.
    a.qp.fail().unwrap();
    let batches = (1 << 24) / BATCH + 5;
    for batch in 0..batches {
        let ids = batch * BATCH..(batch + 1) * BATCH;
        ids.clone().for_each(|id| a.qp.send_inline(b"x", Post::signalled(id).more()).unwrap());
        a.qp.ring();
        ids.for_each(|id| assert_eq!(a.next().id(), id));
        assert_eq!(a.qp.free(), 4096);
    }
    let record = std::ptr::with_exposed_provenance::<u32>(a.card.seen().cqs[0].record);
    // SAFETY: the record is part of a live ring.
    let consumed = u32::from_be(unsafe { record.read() });
    assert_eq!(u64::from(consumed), batches * BATCH - (1 << 24));
}

#[test]
fn sequence_numbers_cross_24_bits_inside_a_message_that_loses_packets() {
    for before in [1, 3, 8, 13] {
        let (mut a, mut b) = pair();
        a.qp = a.cq.rc_qp().psn(u32::MAX - before).build().unwrap();
        b.qp = b.cq.rc_qp().srq(&b.srq).build().unwrap();
        assert_eq!(a.qp.address().psn, 0xff_ffff - before);
        connect(&mut a.qp, &mut b.qp);
        a.card.model.inject("drop=0.2".parse().unwrap());
        let bytes = a.fill((0, 20_000), 1);
        b.recv(&[(1, 20_000)], 2).unwrap();
        a.send(&[(0, 20_000)], Post::unsignalled(0)).unwrap();
        a.write(&[(0, 20_000)], b.at(30_000), Post::unsignalled(0)).unwrap();
        a.read(&[(30_000, 20_000)], b.at(30_000), Post::signalled(1)).unwrap();
        a.done(1);
        b.done(2);
        b.take(1, &bytes);
        a.take(30_000, &bytes);
    }
}

#[test]
fn a_long_request_may_start_at_any_block_and_wrap_the_ring() {
    let (mut a, mut b) = pair_with(Device::builder().send_depth(32));
    let spans: Vec<_> = (0..30).map(|n| (1 + n * 2, 1)).collect();
    // A round takes 16 + 8 + 3 blocks, which is odd, so each request meets every start.
    for round in 0..64 {
        let bytes = pattern(round, 972);
        a.qp.write_inline(&bytes, b.at(1), Post::signalled(1)).unwrap();
        // Its result comes inside the entry, and the poll finds the ranges in the ring.
        a.read(&spans, b.at(1), Post::signalled(2)).unwrap();
        a.qp.write_inline(&bytes[..150], b.at(2001), Post::signalled(3)).unwrap();
        assert_eq!(a.qp.free(), 5);
        for (id, free) in [(1, 21), (2, 29), (3, 32)] {
            a.done(id);
            assert_eq!(a.qp.free(), free);
        }
        assert_eq!(a.gather(&spans), bytes[..30]);
        b.take(1, &bytes);
        b.take(2001, &bytes[..150]);
    }
}
