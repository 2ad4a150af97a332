//! Sends, writes and reads, with their bytes checked.

use std::time::Duration;

use bellpull::raw::{Device, Operation, Post};
use bellpull_tests::bench::{Bench, pattern, roce};

use crate::rig::{End, connect, every_pair, ids, pair, pair_with};

/// Around what fits in a short entry, a long entry and a packet.
const SIZES: [usize; 13] = [0, 1, 7, 8, 31, 32, 33, 63, 64, 65, 4096, 4097, 70_001];

#[test]
fn sends_arrive_whole_with_and_without_immediate_data() {
    for (mut a, mut b) in every_pair() {
        for (len, immediate) in
            SIZES.into_iter().flat_map(|len| [(len, None), (len, Some(!0 << 4))])
        {
            let bytes = a.fill((3, len), len);
            b.recv(&[(9, 100_000)], u64::MAX).unwrap();
            let post = immediate.map_or(Post::signalled(1), |n| Post::signalled(1).immediate(n));
            a.send(&[(3, len)], post).unwrap();

            let (sent, got) = (a.done(1), b.done(u64::MAX));
            assert_eq!((sent.operation(), sent.is_recv()), (Operation::Send, false));
            assert_eq!((got.operation(), got.is_recv(), got.label()), (Operation::Recv, true, 7));
            assert_eq!((got.len(), got.immediate()), (len, immediate));
            b.take(9, &bytes);
        }
    }
}

#[test]
fn a_write_lands_exactly_and_uses_a_receive_only_with_immediate_data() {
    for (mut a, mut b) in every_pair() {
        for len in SIZES {
            let bytes = a.fill((3, len), len);
            b.recv(&[(200_000, 64)], 2).unwrap();
            a.write(&[(3, len)], b.at(5), Post::signalled(1)).unwrap();
            assert_eq!(a.done(1).operation(), Operation::Write);
            assert!(b.drain().is_empty());
            b.take(5, &bytes);

            a.write(&[(3, len)], b.at(5), Post::signalled(1).immediate(0x0102_0304)).unwrap();
            assert_eq!(a.done(1).operation(), Operation::Write);
            let got = b.done(2);
            assert_eq!((got.operation(), got.len()), (Operation::RecvWrite, len));
            assert_eq!(got.immediate(), Some(0x0102_0304));
            b.take(5, &bytes);
            b.take(200_000, &[0; 64]);
        }
    }
}

#[test]
fn a_read_fills_exactly_its_range_signalled_or_not() {
    for (mut a, mut b) in every_pair() {
        for len in SIZES {
            let bytes = b.fill((5, len), len);
            a.read(&[(100_001, len)], b.at(5), Post::unsignalled(0)).unwrap();
            a.read(&[(3, len)], b.at(5), Post::signalled(1)).unwrap();
            let got = a.done(1);
            assert_eq!((got.operation(), got.len()), (Operation::Read, len));
            a.take(3, &bytes);
            a.take(100_001, &bytes);
        }
    }
}

#[test]
fn inline_data_of_every_length_is_sent_and_written() {
    for (mut a, mut b) in every_pair() {
        assert_eq!(a.device.max_inline(), 972);
        for len in 0..=a.device.max_inline() {
            let bytes = pattern(len, len);
            b.recv(&[(1, 1024)], 2).unwrap();
            a.qp.write_inline(&bytes, b.at(2001), Post::unsignalled(0)).unwrap();
            a.qp.send_inline(&bytes, Post::signalled(1).solicited()).unwrap();
            a.done(1);
            assert_eq!(b.done(2).len(), len);
            b.take(1, &bytes);
            b.take(2001, &bytes);
        }
    }
}

#[test]
fn lists_are_gathered_and_scattered_in_order_and_empty_ranges_are_skipped() {
    for (mut a, mut b) in every_pair() {
        // The smaller ones arrive inside a completion entry.
        for unit in [1, 4, 8, 3000] {
            let from = [(50_000, 2 * unit), (10, 0), (10, unit), (20_000, 5 * unit)];
            let to = [(90_000, 3 * unit), (7, 0), (60_000, unit), (40_000, 4 * unit)];
            a.fill((0, 60_000), unit);
            let bytes = a.gather(&from);
            let check = |end: &mut End| {
                assert_eq!(end.gather(&to), bytes);
                to.iter().filter(|span| span.1 > 0).for_each(|&(at, len)| {
                    end.take(at, &end.bytes((at, len)));
                });
            };

            b.recv(&to, 2).unwrap();
            a.send(&from, Post::unsignalled(0)).unwrap();
            assert_eq!(b.done(2).len(), 8 * unit);
            check(&mut b);

            a.write(&from, b.at(150_000), Post::signalled(1)).unwrap();
            a.done(1);
            a.clear((0, 60_000));
            a.read(&to, b.at(150_000), Post::signalled(1)).unwrap();
            a.done(1);
            check(&mut a);
        }
    }
}

#[test]
fn an_entry_that_held_a_list_can_take_one_range_or_none() {
    let (mut a, mut b) = pair_with(Device::builder().recv_depth(2).recv_sges(3));
    let lists: [&[_]; 3] = [&[(1, 50), (101, 50), (201, 50)], &[], &[(301, 150)]];
    for round in 0..12 {
        let spans = lists[round % 3];
        let bytes = pattern(round, spans.iter().map(|span| span.1).sum());
        b.recv(spans, 2).unwrap();
        a.qp.send_inline(&bytes, Post::unsignalled(0)).unwrap();
        b.done(2);
        assert_eq!(b.gather(spans), bytes);
    }
    // A range left over from the list would give this message room.
    b.recv(&[(301, 100)], 3).unwrap();
    a.qp.send_inline(&[1; 150], Post::unsignalled(0)).unwrap();
    assert!(!b.next().is_ok());
}

#[test]
fn only_signalled_requests_complete_and_any_number_may_be_unsignalled() {
    let (mut a, b) = pair_with(Device::builder().send_depth(16));
    let mut completed = Vec::new();
    for n in 0..1000u64 {
        let post = if n % 300 == 299 { Post::signalled(n) } else { Post::unsignalled(n) };
        let to = b.at(n as usize * 8);
        if a.qp.write_inline(&n.to_ne_bytes(), to, post).is_err() {
            completed.extend(a.drain());
            a.qp.write_inline(&n.to_ne_bytes(), to, post).unwrap();
        }
    }
    completed.extend(a.drain());
    assert_eq!(ids(&completed), [299, 599, 899]);
    assert!((0..1000).all(|n| b.memory.load(n * 8) == Ok(n as u64)));
}

#[test]
fn a_fenced_write_sends_what_the_read_before_it_fetched() {
    let (mut a, mut b) = pair();
    let bytes = b.fill((0, 20_000), 1);
    a.read(&[(0, 20_000)], b.at(0), Post::unsignalled(0).more()).unwrap();
    a.write(&[(0, 20_000)], b.at(50_000), Post::signalled(1).fence()).unwrap();
    a.done(1);
    b.take(50_000, &bytes);
}

#[test]
fn a_send_waits_for_a_receive_that_is_posted_late() {
    let (mut a, mut b) = pair();
    a.qp.send_inline(b"early", Post::signalled(1)).unwrap();
    (0..1000).for_each(|_| _ = a.device.drive());
    assert!(a.cq.poll().unwrap().is_none() && b.card.model.statistics().not_ready > 7);
    b.recv(&[(1, 8)], 2).unwrap();
    a.done(1);
    b.done(2);
    b.take(1, b"early");
}

#[test]
fn timestamps_follow_the_cards_clock() {
    let bench = Bench::stepped();
    let profile = roce(&[("device_frequency_khz", 156_250)]);
    let [mut a, mut b] = [(); 2].map(|()| End::new(&bench, &profile, &Device::builder()));
    connect(&mut a.qp, &mut b.qp);
    let mut stamp = || {
        bench.fabric.advance(Duration::from_secs(40));
        b.recv(&[(0, 8)], 2).unwrap();
        a.qp.send_inline(b"tick", Post::signalled(1)).unwrap();
        [b.done(2).timestamp(), a.done(1).timestamp()]
    };
    let (first, second) = (stamp(), stamp());
    for (first, second) in first.into_iter().zip(second) {
        assert_eq!(a.device.ticks_to_duration(second - first).unwrap().as_millis(), 40_000);
    }
}

/// F9.
#[test]
fn every_pair_of_mtus_carries_long_sends_writes_and_reads_at_the_lower_one() {
    const MTUS: [u32; 5] = [256, 512, 1024, 2048, 4096];
    const LEN: usize = 3 * 4096 + 1;
    for mtus in MTUS.into_iter().flat_map(|ours| MTUS.map(|theirs| [ours, theirs])) {
        let bench = Bench::stepped();
        let [mut a, mut b] =
            mtus.map(|mtu| End::new(&bench, &roce(&[]), &Device::builder().mtu(mtu)));
        connect(&mut a.qp, &mut b.qp);
        let bytes = a.fill((0, LEN), 1);

        b.recv(&[(1, LEN)], 2).unwrap();
        a.send(&[(0, LEN)], Post::unsignalled(0)).unwrap();
        a.write(&[(0, LEN)], b.at(50_000), Post::signalled(1)).unwrap();
        a.done(1);
        let packets = LEN.div_ceil(mtus[0].min(mtus[1]) as usize) as u64;
        assert_eq!(a.card.model.statistics().packets_sent, 2 * packets, "{mtus:?}");
        a.read(&[(90_000, LEN)], b.at(1), Post::signalled(1)).unwrap();
        a.done(1);
        b.done(2);
        b.take(1, &bytes);
        b.take(50_000, &bytes);
        a.take(90_000, &bytes);
    }
}

#[test]
fn two_queue_pairs_of_one_card_can_talk() {
    let (mut a, _b) = pair();
    let mut other = a.cq.rc_qp().label(8).build().unwrap();
    a.qp = a.cq.rc_qp().srq(&a.srq).label(9).build().unwrap();
    connect(&mut a.qp, &mut other);
    a.recv(&[(1, 8)], 2).unwrap();
    other.send_inline(b"loop", Post::signalled(1)).unwrap();
    let labels: Vec<_> = a.drain().iter().map(|done| (done.id(), done.label())).collect();
    assert_eq!(labels, [(2, 9), (1, 8)]);
    a.take(1, b"loop");
}
