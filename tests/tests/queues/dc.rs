//! DC traffic: every operation, on both kinds of address vector, among many peers and on bad wires.

use bellpull::ErrorKind;
use bellpull::raw::{DcDestination, Device, Doorbell, Operation, Post, Remote};
use bellpull_model::{Fabric, Model};
use bellpull_tests::bench::{Bench, assert_says, pattern, profile, roce};

use crate::dc_rig::{INITIATOR, KEY, Node, TARGET, nodes, nodes_of};
use crate::rig::{assert_invalid, connect, fill_ring, ids};

/// Whole and compact vectors, both sizes of CQE, with and without inline scatter.
fn every_kind() -> impl Iterator<Item = [Node; 2]> {
    [
        ("connectx-6-dx", 64, None, Doorbell::BlueFlame),
        ("connectx-6-dx", 128, None, Doorbell::NonCached),
        ("connectx-6", 64, None, Doorbell::NonCached),
        ("connectx-6", 128, Some("compact_address_vector"), Doorbell::BlueFlame),
        ("connectx-6", 64, Some("dc_req_scat_data_cqe"), Doorbell::BlueFlame),
    ]
    .into_iter()
    .map(|(name, cqe_size, lacks, doorbell)| {
        println!("{name}, CQEs of {cqe_size}, without {lacks:?}, {doorbell:?}");
        let profile = profile(name, lacks.map(|name| (name, 0)).as_slice());
        nodes_of(&profile, &Device::builder().cqe_size(cqe_size).doorbell(doorbell))
    })
}

#[test]
fn sends_writes_and_reads_of_any_size_arrive_whole() {
    for [mut a, mut b] in every_kind() {
        let to = a.way_to(&b);
        for len in [0, 1, 8, 32, 33, 64, 65, 4096, 4097, 70_000] {
            let bytes = a.fill((0, len), len);
            b.recv(&[(1, len)], 1).unwrap();
            a.send(&[(0, len)], &to, Post::signalled(2).immediate(9)).unwrap();
            assert_eq!(a.done(2).label(), INITIATOR);
            let got = b.done(1);
            assert_eq!((got.label(), got.len(), got.immediate()), (TARGET, len, Some(9)));
            b.take(1, &bytes);

            a.write(&[(0, len)], b.at(1), &to, Post::unsignalled(0)).unwrap();
            let halves = [(100_001, len / 2), (100_001 + len / 2, len - len / 2)];
            a.read(&halves, b.at(1), &to, Post::signalled(3)).unwrap();
            assert_eq!(a.done(3).operation(), Operation::Read);
            a.take(100_001, &bytes);
            b.take(1, &bytes);
            assert!(a.dci.is_idle());
        }
    }
}

#[test]
fn inline_requests_of_every_length_may_start_at_any_block() {
    for [mut a, mut b] in every_kind() {
        let (to, most) = (a.way_to(&b), a.dci.max_inline());
        assert_eq!(most, 256 - 84);
        for len in (0..=most).chain(0..=most) {
            let bytes = pattern(len, len);
            b.recv(&[(1, 200)], 1).unwrap();
            a.dci.send_inline(&bytes, &to, Post::unsignalled(0)).unwrap();
            a.dci.write_inline(&bytes, b.at(501), &to, Post::signalled(2)).unwrap();
            a.done(2);
            assert_eq!(b.done(1).len(), len);
            b.take(1, &bytes);
            b.take(501, &bytes);
        }
        assert_invalid(a.dci.send_inline(&pattern(0, most + 1), &to, Post::signalled(0)), "is 172");
        assert_invalid(a.read(&[(0, 1); 12], b.at(0), &to, Post::signalled(0)), "limit is 11");
    }
}

#[test]
fn the_short_path_sends_what_the_long_one_would_or_declines() {
    for [mut a, mut b] in every_kind() {
        let (to, mut short) = (a.way_to(&b), 0);
        for n in 0..1000 {
            let (header, data) = ([n as u8 | 1; 20], pattern(n, n % 33));
            b.recv(&[(1, 52)], 1).unwrap();
            let (free, post) = (a.dci.free(), Post::signalled(2));
            if a.dci.send_small(header, &data, &to, post) {
                short += 1;
            } else {
                assert_eq!(a.dci.free(), free);
                a.dci.send_parts([&header, &data], &to, post).unwrap();
            }
            // Another block, so that requests of two start at odd places too.
            a.dci.write_inline(&[], b.at(0), &to, Post::unsignalled(0)).unwrap();
            a.done(2);
            assert_eq!(b.done(1).len(), 20 + data.len());
            b.take(1, &[&header[..], &data].concat());
        }
        let compact = a.card.model.with_device(|card| {
            let general = card.profile().table(bellpull_driver::format::cap_type::GENERAL);
            bellpull_driver::format::cmd_hca_cap::COMPACT_ADDRESS_VECTOR.is_set(general)
        });
        assert!(if compact { short > 950 } else { short == 0 }, "{short}");
    }
}

#[test]
fn an_infiniband_request_for_the_subnet_takes_one_block_and_a_roce_one_two() {
    for (name, blocks) in [("connectx-6", 1), ("connectx-6-dx", 2)] {
        let [mut a, b] = nodes_of(&profile(name, &[]), &Device::builder());
        let (to, free) = (a.way_to(&b), a.dci.free());
        assert!(a.dci.send_small([1; 20], &[2; 8], &to, Post::signalled(0)));
        assert_eq!(free - a.dci.free(), blocks);
    }
    assert!(size_of::<DcDestination>() <= 48);
}

#[test]
fn atomics_give_the_old_value() {
    for [mut a, mut b] in every_kind() {
        let to = a.way_to(&b);
        b.memory.store(64, 41).unwrap();
        a.add_one(8, b.at(64), &to, Post::signalled(1)).unwrap();
        for (id, expected) in [(2, 41), (3, 42)] {
            let old = a.sge((id as usize * 8, 8));
            // SAFETY: see `End`.
            unsafe { a.dci.compare_swap(old, b.at(64), expected, 7, &to, Post::signalled(id)) }
                .unwrap();
        }
        for (id, old) in [(1, 41), (2, 42), (3, 42)] {
            a.done(id);
            assert_eq!(a.memory.load(id as usize * 8), Ok(old));
        }
        assert_eq!(b.memory.load(64), Ok(7));
        assert_invalid(a.add_one(8, b.at(4), &to, Post::signalled(0)), "multiple of 8");
    }
    let [mut a, b] = nodes_of(&roce(&[("atomic.atomic_size_dc", 0)]), &Device::builder());
    let to = a.way_to(&b);
    let refused = a.add_one(8, b.at(0), &to, Post::signalled(0)).unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Unsupported);
}

#[test]
fn a_write_of_nothing_needs_no_key_and_no_receive() {
    let [mut a, mut b] = nodes();
    let (to, nowhere) = (a.way_to(&b), Remote { address: 0, key: 0 });
    a.dci.write_inline(&[], nowhere, &to, Post::signalled(1)).unwrap();
    a.done(1);
    assert_eq!(b.drain().len(), 0);
}

#[test]
fn a_send_waits_for_a_receive() {
    let [mut a, mut b] = nodes();
    let to = a.way_to(&b);
    a.dci.send_inline(b"late", &to, Post::signalled(1)).unwrap();
    while b.card.model.statistics().not_ready < 20 {
        a.device.drive();
        assert!(a.cq.poll().unwrap().is_none());
    }
    b.recv(&[(1, 4)], 2).unwrap();
    a.done(1);
    b.done(2);
    b.take(1, b"late");
}

#[test]
fn a_target_shares_its_receives_with_queue_pairs_on_other_queues() {
    let [mut a, mut b] = nodes();
    let mut sibling = b.cq.larger_sibling().unwrap();
    let mut theirs = sibling.rc_qp().srq(&b.srq).build().unwrap();
    connect(&mut a.end.qp, &mut theirs);
    let to = a.way_to(&b);
    for round in 0..600 {
        b.recv(&[(1, 8)], round).unwrap();
        if round % 3 == 0 {
            a.qp.send_inline(b"rc", Post::signalled(0)).unwrap();
            a.done(0);
            assert_eq!(sibling.poll().unwrap().unwrap().id(), round);
        } else {
            a.dci.send_inline(b"dc", &to, Post::signalled(0)).unwrap();
            a.done(0);
            assert_eq!(b.done(round).label(), TARGET);
        }
    }
}

#[test]
fn a_card_reaches_its_own_targets_and_the_oldest_speaks_version_one() {
    for (name, version) in [("connectx-6-dx", 2), ("connectx-6", 2), ("connect-ib", 1)] {
        let [mut a] = nodes_of(&profile(name, &[]), &Device::builder());
        assert_eq!(a.device.dc_version(), Some(version));
        let to = a.way_to(&a);
        a.recv(&[(1, 4)], 1).unwrap();
        a.dci.send_inline(b"self", &to, Post::signalled(2)).unwrap();
        assert_eq!(ids(&a.drain()), [1, 2]);
        a.take(1, b"self");
    }
}

#[test]
fn every_mtu_carries_long_messages_and_unequal_ends_are_refused() {
    let bench = Bench::stepped();
    let mut large = Node::new(&bench, &roce(&[]), &Device::builder());
    for mtu in [256, 512, 1024, 2048] {
        let mut small = Node::new(&bench, &roce(&[]), &Device::builder().mtu(mtu));
        let refusal = large.dci.destination(&small.dct.address(), KEY).unwrap_err();
        assert_says(&refusal, &format!("MTU is {mtu}, and this initiator's is 4096"));

        let whole = std::mem::replace(
            &mut large.dci,
            large.end.cq.dc_initiator().mtu(mtu).build().unwrap(),
        );
        let (to, bytes) = (large.way_to(&small), large.fill((0, 9000), mtu as usize));
        large.write(&[(0, 9000)], small.at(1), &to, Post::unsignalled(0)).unwrap();
        large.read(&[(10_001, 9000)], small.at(1), &to, Post::signalled(1)).unwrap();
        large.done(1);
        large.take(10_001, &bytes);
        small.take(1, &bytes);

        // The refusal is no formality: the packets do not fit.
        large.dci = whole;
        large.write(&[(0, 9000)], small.at(1), &to, Post::signalled(1)).unwrap();
        assert_says(&large.next().result().unwrap_err(), "remote invalid request");
        large.dci.reset().unwrap();
    }
}

/// Each of three cards sends to all three in turn, on one initiator.
#[test]
fn requests_to_changing_targets_happen_once_and_in_order_on_a_bad_wire() {
    const ROUNDS: u64 = 25;
    const LEN: usize = 2500;
    for seed in 0..20 {
        let name = ["connectx-6", "connectx-6-dx"][seed % 2];
        let mut all: [Node; 3] =
            nodes_of(&profile(name, &[]), &Device::builder().mtu(1024).send_depth(512));
        let ways = all.each_ref().map(|a| all.each_ref().map(|b| (a.way_to(b), b.at(0))));
        for (from, node) in all.iter_mut().enumerate() {
            for fault in ["drop=0.05", "duplicate=0.1", "reorder=0.1", &format!("seed={seed}")] {
                node.card.model.inject(fault.parse().unwrap());
            }
            (0..3 * ROUNDS).for_each(|n| node.recv(&[(8192 + n as usize * LEN, LEN)], n).unwrap());
            node.fill((4096, LEN), from);
            for (round, (to, word)) in (0..ROUNDS).flat_map(|n| ways[from].map(|way| (n, way))) {
                let tag = (from as u32) << 16 | round as u32;
                node.send(&[(4096, LEN)], &to, Post::unsignalled(0).immediate(tag)).unwrap();
                node.add_one(8, word, &to, Post::signalled(round)).unwrap();
            }
        }
        for node in &mut all {
            let mut next = [0; 3];
            for _ in 0..6 * ROUNDS {
                let done = node.next();
                assert_eq!(done.result(), Ok(()), "seed {seed}");
                let Some(tag) = done.immediate() else { continue };
                let from = tag as usize >> 16;
                assert_eq!(tag & 0xffff, next[from], "seed {seed}");
                next[from] += 1;
                assert!(node.bytes((8192 + done.id() as usize * LEN, LEN)) == pattern(from, LEN));
            }
            assert!(node.card.model.statistics().retries > 0);
        }
        for node in &mut all {
            assert_eq!(
                (node.drain().len(), node.memory.load(0)),
                (0, Ok(3 * ROUNDS)),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn thousands_of_initiators_share_one_target_and_leave_nothing_there() {
    const MANY: u64 = 2000;
    let settings = Device::builder().send_depth(16).cq_depth(1 << 16);
    let [mut a, b] = nodes_of(&roce(&[]), &settings);
    let (to, old) = (a.way_to(&b), a.sge((0, 8)));
    let mut all: Vec<_> =
        (0..MANY).map(|n| a.cq.dc_initiator().label(n as u32).build().unwrap()).collect();
    for dci in &mut all {
        // SAFETY: see `End`.
        unsafe { dci.fetch_add(old, b.at(0), 1, &to, Post::signalled(0)) }.unwrap();
    }
    (0..MANY).for_each(|_| _ = a.done(0));
    assert_eq!((b.memory.load(0), b.connections()), (Ok(MANY), MANY as usize));
    drop(all);
    a.settle();
    assert_eq!(b.connections(), 0);
}

#[test]
fn a_full_ring_says_so_and_has_room_again_after_a_poll() {
    let [mut a, b] = nodes_of(&roce(&[]), &Device::builder().send_depth(16));
    let to = a.way_to(&b);
    assert_eq!(fill_ring(|n| a.dci.write_inline(b"x", b.at(0), &to, Post::signalled(n).more())), 8);
    assert!(!a.dci.is_idle());
    (0..8).for_each(|n| _ = a.done(n));
    assert!(a.dci.is_idle() && a.dci.free() == 16);
}

/// F11.
#[test]
fn the_traffic_class_and_service_level_reach_requests_and_answers() {
    // The IPv4 header's second byte, and that of the LRH behind its capture header.
    for (name, at, expected) in [("connectx-6-dx", 15, 0x68), ("connectx-6", 17, 5 << 4 | 2)] {
        let (fabric, folder) = (Fabric::with_virtual_clock(), tempfile::tempdir().unwrap());
        let paths = ["a", "b"].map(|name| folder.path().join(name));
        let [a, b] = paths.each_ref().map(|path| {
            let model =
                Model::builder(profile(name, &[])).wire(&fabric).pcap(path).build().unwrap();
            let settings = Device::builder().traffic_class(0x68).service_level(5);
            settings.open_function(model.function()).unwrap()
        });
        let (mut cq, theirs, srq) = (a.cq().unwrap(), b.cq().unwrap(), b.srq().unwrap());
        let (mut dci, dct) =
            (cq.dc_initiator().build().unwrap(), theirs.dc_target(&srq, KEY).build().unwrap());
        let to = dci.destination(&dct.address(), KEY).unwrap();
        dci.write_inline(&[], Remote { address: 0, key: 0 }, &to, Post::signalled(0)).unwrap();
        while a.drive() | b.drive() {}
        assert!(cq.poll().unwrap().unwrap().is_ok());
        for path in &paths {
            let marks: Vec<u8> =
                bellpull_tests::bench::captured(path).iter().map(|frame| frame[at]).collect();
            assert_eq!(marks, [expected], "{name}");
        }
    }
}
