//! Requests that fail, and queue pairs that go away.

use bellpull::ErrorKind;
use bellpull::raw::{Access, Completion, Device, Post, Remote};
use bellpull_model::{Fault, Kind};
use bellpull_tests::bench::assert_says;

use crate::rig::{connect, every_pair, fill_ring, ids, pair, pair_with};

#[track_caller]
fn assert_fails(completion: Completion, id: u64, kind: ErrorKind, words: &str) {
    let error = completion.result().unwrap_err();
    assert_eq!((completion.id(), completion.is_ok(), error.kind()), (id, false, kind), "{error}");
    assert_says(&error, words);
}

#[test]
fn an_unsignalled_failure_is_reported_in_words_and_flushes_the_rest() {
    for (mut a, b) in every_pair() {
        let wrong = Remote { key: b.at(0).key ^ 1, ..b.at(0) };
        a.qp.write_inline(b"good", b.at(0), Post::unsignalled(1)).unwrap();
        a.qp.write_inline(b"bad", wrong, Post::unsignalled(2)).unwrap();
        a.qp.write_inline(b"late", b.at(0), Post::unsignalled(3)).unwrap();
        let failed = a.next();
        assert_eq!(failed.syndrome(), Some((0x13, 0x88)));
        let qpn = a.qp.address().qpn;
        let words = format!(
            "a write on QP {qpn:#x} failed: remote access error (syndrome 0x13, vendor code 0x88). Likely: "
        );
        assert_fails(failed, 2, ErrorKind::Device, &words);
        assert_fails(a.next(), 3, ErrorKind::Cancelled, "flushed");
        assert_eq!((b.bytes((0, 4)), a.qp.free()), (b"good".into(), 256));
    }
}

#[test]
fn a_message_longer_than_its_receive_fails_both_ends_and_writes_nothing_beyond() {
    for (mut a, mut b) in every_pair() {
        b.recv(&[(1, 8)], 2).unwrap();
        a.qp.send_inline(b"nine byte", Post::signalled(1)).unwrap();
        assert_fails(b.next(), 2, ErrorKind::Device, "local length error");
        assert_fails(a.next(), 1, ErrorKind::Device, "remote invalid request");
        assert_eq!((b.bytes((9, 1)), b.srq.free()), (vec![0], b.srq.capacity()));
    }
}

#[test]
fn a_read_into_read_only_memory_is_a_local_protection_error() {
    let (mut a, b) = pair();
    let region = a.device.alloc(4096, Access::READ_ONLY).unwrap();
    // SAFETY: the region outlives the request.
    unsafe { a.qp.read(&[region.sge(..).unwrap()], b.at(0), Post::signalled(1)) }.unwrap();
    assert_fails(a.next(), 1, ErrorKind::Device, "local protection error");
}

#[test]
fn a_silent_peer_is_unreachable() {
    let (mut a, b) = pair();
    b.card.model.inject(Fault::Blackhole);
    a.read(&[(0, 8)], b.at(0), Post::signalled(1)).unwrap();
    assert_fails(a.next(), 1, ErrorKind::Unreachable, "transport retries exceeded");
}

/// Q2.
#[test]
fn a_cq_holds_every_flush_of_every_queue_that_it_admits() {
    let (mut a, mut b) = pair_with(Device::builder().send_depth(16).recv_depth(16).cq_depth(128));
    let mut qps = Vec::new();
    let error = loop {
        match a.cq.rc_qp().build() {
            Ok(qp) if qps.len() < 20 => qps.push(qp),
            result => break result.err(),
        }
    };

    // The shared receives complete, and then every send ring flushes, with no poll in between.
    assert_eq!(fill_ring(|id| a.recv(&[(0, 8)], id)), 15);
    (0..15).for_each(|_| b.qp.send_inline(b"x", Post::unsignalled(0)).unwrap());
    a.settle();
    for qp in &mut qps {
        qp.connect(&b.qp.address()).unwrap();
    }
    for qp in qps.iter_mut().chain([&mut a.qp]) {
        assert_eq!(fill_ring(|id| qp.send_inline(b"x", Post::unsignalled(id).more())), 16);
        qp.fail().unwrap();
    }
    a.settle();
    assert_eq!(a.card.model.statistics().cq_overruns, 0);
    assert_eq!(
        a.qp.send_inline(b"x", Post::signalled(0)).unwrap_err().kind(),
        ErrorKind::WouldBlock
    );
    assert_eq!(a.drain().len(), 127);

    let error = error.unwrap();
    assert_eq!((qps.len(), error.kind()), (6, ErrorKind::Exhausted));
    assert_says(&error, "0 of its 128 entries left");
}

/// Q2.
#[test]
fn the_entries_that_a_destroyed_queue_pair_left_count_until_they_are_polled() {
    let (mut a, b) = pair_with(Device::builder().send_depth(16).recv_depth(16).cq_depth(32));
    fill_ring(|id| a.qp.write_inline(b"x", b.at(0), Post::signalled(id)));
    a.settle();
    drop(a.qp);
    assert_eq!(a.cq.rc_qp().build().unwrap_err().kind(), ErrorKind::Exhausted);
    assert!(a.cq.poll().unwrap().is_none());
    a.qp = a.cq.rc_qp().build().unwrap();
}

/// Q7.
#[test]
fn a_queue_pair_that_reuses_a_number_sees_none_of_its_old_entries() {
    for (mut a, mut b) in every_pair() {
        let (mut ours, mut theirs) =
            (a.cq.rc_qp().label(1).build().unwrap(), b.cq.rc_qp().build().unwrap());
        connect(&mut ours, &mut theirs);
        a.recv(&[(1, 8)], 50).unwrap();
        b.qp.send_inline(b"old", Post::unsignalled(0)).unwrap();
        a.qp.write_inline(b"old", b.at(0), Post::signalled(10)).unwrap();
        ours.write_inline(b"other", b.at(0), Post::signalled(20)).unwrap();
        a.read(&[(101, 3)], b.at(0), Post::signalled(11)).unwrap();
        a.settle();

        let number = a.qp.address().qpn;
        a.qp.destroy().unwrap();
        a.qp = a.cq.rc_qp().srq(&a.srq).label(2).build().unwrap();
        assert_eq!(a.qp.address().qpn, number);
        b.qp = b.cq.rc_qp().build().unwrap();
        connect(&mut a.qp, &mut b.qp);
        a.qp.write_inline(b"new", b.at(0), Post::signalled(30).more()).unwrap();
        a.read(&[(201, 3)], b.at(0), Post::signalled(31).more()).unwrap();

        let mut left: Vec<_> = a.drain().iter().map(|c| (c.id(), c.label(), c.is_ok())).collect();
        left.sort_unstable();
        assert_eq!(left, [(20, 1, true), (50, Completion::NO_LABEL, false)]);
        a.take(201, &[0; 3]);
        a.qp.ring();
        assert_eq!((ids(&a.drain()), a.srq.free()), (vec![30, 31], a.srq.capacity()));
        a.take(201, b"new");
    }
}

#[test]
fn a_shared_receive_that_was_half_filled_comes_back_when_its_queue_pair_goes() {
    let (mut a, mut b) = pair_with(Device::builder().mtu(256));
    b.recv(&[(0, 200_000)], 2).unwrap();
    a.fill((0, 200_000), 1);
    a.send(&[(0, 200_000)], Post::signalled(1)).unwrap();
    while b.bytes((0, 1)) == [0] {
        a.device.drive();
    }
    drop(b.qp);
    let flushed = b.cq.poll().unwrap().unwrap();
    assert_eq!(flushed.label(), Completion::NO_LABEL);
    assert_fails(flushed, 2, ErrorKind::Cancelled, "a receive");
}

#[test]
fn handles_may_be_dropped_in_any_order() {
    for order in 0..120 {
        let (a, _b) = pair();
        let mut parts: Vec<Box<dyn std::any::Any>> = vec![
            Box::new(a.qp),
            Box::new(a.srq),
            Box::new(a.cq),
            Box::new(a.memory),
            Box::new(a.device),
        ];
        (1..=5).rev().fold(order, |order, left| {
            assert_eq!(a.card.model.live(Kind::Pd), 1);
            drop(parts.remove(order % left));
            order / left
        });
        assert_eq!(a.card.model.live_objects(), 0);
    }
}
