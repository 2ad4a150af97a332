//! Every limit, at its edge and one past it; and bad settings and addresses.

use bellpull::ErrorKind;
use bellpull::raw::{Access, Device, DeviceBuilder, Post, QpAddress, Sge};
use bellpull_tests::bench::{Bench, assert_says, profile, roce};

use crate::rig::{End, MEMORY, assert_invalid, fill_ring, pair, pair_of, pair_with};

#[test]
fn inline_data_over_the_limit_is_refused_and_takes_no_room() {
    for (depth, limit) in [(256, 972), (16, 476)] {
        let (mut a, b) = pair_with(Device::builder().send_depth(depth));
        let (bytes, words) = (vec![1; limit + 1], format!("the limit is {limit}"));
        assert_invalid(a.qp.send_inline(&bytes, Post::signalled(1)), &words);
        assert_invalid(a.qp.write_inline(&bytes, b.at(0), Post::signalled(1)), &words);
        assert_eq!(a.qp.free(), depth as usize);
        a.qp.write_inline(&bytes[1..], b.at(0), Post::signalled(1)).unwrap();
        a.done(1);
    }
}

#[test]
fn the_longest_lists_work_and_one_more_range_is_refused() {
    let (mut a, mut b) = pair_with(Device::builder().recv_sges(1000));
    let spans: Vec<_> = (0..60).map(|n| (1 + n * 100, 31)).collect();
    assert_invalid(
        a.send(&spans, Post::signalled(1)),
        "60 ranges in one work request: the limit is 59",
    );
    assert_invalid(a.read(&spans, b.at(0), Post::signalled(1)), "the limit is 59");
    let into: Vec<_> = (0..32).map(|n| (n * 100, 59)).collect();
    assert_invalid(b.recv(&into, 2), "the limit is 31");

    a.fill((0, 10_000), 1);
    b.recv(&into[..31], 2).unwrap();
    a.send(&spans[..59], Post::signalled(1)).unwrap();
    assert_eq!(b.done(2).len(), 31 * 59);
    assert_eq!(b.gather(&into[..31]), a.gather(&spans[..59]));
}

/// Q3.
#[test]
fn the_largest_request_moves_and_one_more_byte_is_refused() {
    let (mut a, mut b) = pair_of(&roce(&[("log_max_msg", 12)]), &Device::builder());
    assert_eq!(a.device.max_message(), 4096);
    let (post, words) = (Post::signalled(1), "4097 bytes in one work request: the limit is 4096");
    assert_invalid(a.send(&[(0, 4096), (0, 1)], post), words);
    assert_invalid(a.write(&[(0, 4097)], b.at(0), post), words);
    assert_invalid(a.read(&[(0, 4097)], b.at(0), post), words);
    assert_invalid(b.recv(&[(0, 4097)], 2), words);

    let bytes = a.fill((0, 4096), 1);
    b.recv(&[(1, 4096)], 2).unwrap();
    a.send(&[(0, 4096)], post).unwrap();
    b.done(2);
    b.take(1, &bytes);
}

/// Q3.
#[test]
fn a_length_is_never_cut_to_32_bits() {
    let (mut a, b) = pair();
    for len in [(1 << 30) + 4, 1 << 31, (1 << 32) + 8, usize::MAX] {
        let sges = [Sge::new(a.memory.as_ptr(), len, a.memory.local()); 2];
        for sges in [&sges[..1], &sges] {
            // SAFETY: neither is posted, and the card would refuse a range beyond its key.
            let posted = unsafe {
                [a.qp.write(sges, b.at(0), Post::signalled(1)), a.srq.post_recv(&sges[..1], 2)]
            };
            posted.into_iter().for_each(|posted| assert_invalid(posted, "the limit is 1073741824"));
        }
    }
}

#[test]
fn rings_take_exactly_their_depth() {
    let (mut a, b) = pair_with(Device::builder().send_depth(20).recv_depth(5));
    assert_eq!((a.qp.free(), a.srq.capacity(), a.srq.free()), (32, 7, 7));
    assert_eq!(fill_ring(|id| a.qp.write_inline(b"x", b.at(0), Post::unsignalled(id))), 32);
    assert_eq!(fill_ring(|id| a.recv(&[(0, 8)], id)), 7);
    assert_eq!((a.qp.free(), a.srq.free()), (0, 0));
}

#[test]
fn the_deepest_rings_fill_and_drain() {
    let (mut a, mut b) = pair_with(Device::builder().send_depth(u32::MAX).recv_depth(u32::MAX));
    assert_eq!(fill_ring(|id| b.recv(&[(0, 8)], id)), 32_767);
    assert_eq!(fill_ring(|id| a.qp.send_inline(b"x", Post::signalled(id))), 32_768);
    (0..32_767).for_each(|id| _ = b.done(id));
    b.recv(&[(0, 8)], 0).unwrap();
    (0..32_768).for_each(|id| _ = a.done(id));
    assert_eq!(a.qp.free(), 32_768);
}

#[test]
fn a_region_checks_every_range() {
    let (mut a, _b) = pair();
    assert!(a.memory.sge(MEMORY..).is_ok() && a.memory.load(MEMORY - 8).is_ok());
    assert_invalid(a.memory.sge(..=MEMORY), "outside a region");
    assert_invalid(a.memory.read(usize::MAX, &mut [0; 2]), "outside a region");
    assert_invalid(a.memory.write(MEMORY - 1, &[0; 2]), "outside a region");
    assert_invalid(a.memory.load(MEMORY), "outside a region");
    assert_invalid(a.memory.store(4, 0), "not a multiple of 8");
    assert_invalid(a.device.alloc(0, Access::LOCAL), "0 bytes");
    assert_eq!(a.device.alloc(usize::MAX, Access::LOCAL).unwrap_err().kind(), ErrorKind::Exhausted);
}

#[test]
fn senseless_settings_are_named() {
    type Change = fn(DeviceBuilder) -> DeviceBuilder;
    let cases: [(Change, &str); 9] = [
        (|b| b.send_depth(0), "send_depth cannot be 0"),
        (|b| b.recv_depth(0), "recv_depth cannot be 0"),
        (|b| b.cq_depth(0), "cq_depth cannot be 0"),
        (|b| b.recv_sges(0), "at least one range"),
        (|b| b.cqe_size(96), "not 96"),
        (|b| b.mtu(1500), "not 1500"),
        (|b| b.mtu(8192), "not 8192"),
        (|b| b.service_level(16), "not 16"),
        (|b| b.service_level(8), "priority is 0 to 7, not 8"),
    ];
    for (change, words) in cases {
        let opened = Bench::stepped().open(&roce(&[]), &change(Device::builder()));
        assert_invalid(opened.map(|_| ()), words);
    }
    assert_invalid(Device::open("mlx5_0:one"), "is not a device");
}

#[test]
fn a_queue_pair_posts_only_once_connected_to_a_sound_address() {
    let (mut a, b) = pair();
    assert_invalid(a.cq.rc_qp().srq(&b.srq).build(), "another device");
    a.qp = a.cq.rc_qp().build().unwrap();
    type Damage = fn(&mut QpAddress);
    let cases: [(Damage, &str); 4] = [
        (|to| to.qpn = 1 << 24, "QP number"),
        (|to| to.psn = 1 << 24, "sequence number"),
        (|to| to.mtu = 0, "MTU is 0"),
        (|to| to.reads = 0, "read depth"),
    ];
    for (damage, words) in cases {
        let mut address = b.qp.address();
        damage(&mut address);
        assert_invalid(a.qp.connect(&address), words);
    }
    let stranger = End::new(&Bench::stepped(), &profile("connectx-6", &[]), &Device::builder());
    assert_says(&a.qp.connect(&stranger.qp.address()).unwrap_err(), "cannot reach");
    assert_invalid(a.qp.send_inline(b"x", Post::signalled(1)), "not connected");
    assert_invalid(a.read(&[], b.at(0), Post::signalled(1)), "not connected");
}

#[test]
fn connecting_twice_is_an_error_that_leaves_the_connection_as_it_was() {
    let (mut a, mut b) = pair();
    assert_invalid(a.qp.connect(&b.qp.address()), "already connected");
    a.qp.write_inline(b"still", b.at(1), Post::signalled(1)).unwrap();
    a.done(1);
    b.take(1, b"still");
}
