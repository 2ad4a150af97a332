//! Q4. A host with 64 KiB pages, as some Arm and POWER kernels have.
//!
//! This binary has its own `sysconf`, which gives that size to the one thread that asks for it.

use std::cell::Cell;

use bellpull::raw::{Device, Post, UdQp};
use bellpull_driver::memory::page_size;
use libc::{c_int, c_long};

use crate::datagrams::{recv, ud_pair};
use crate::rig::{pair, pair_with};

const PAGE: usize = 64 << 10;

thread_local!(static HAS_LARGE_PAGES: Cell<bool> = const { Cell::new(false) });

// SAFETY: it has the C library's signature, and passes on all but one question.
#[unsafe(no_mangle)]
extern "C" fn sysconf(name: c_int) -> c_long {
    unsafe extern "C" {
        safe fn __sysconf(name: c_int) -> c_long;
    }
    if name == libc::_SC_PAGESIZE && HAS_LARGE_PAGES.get() {
        PAGE as c_long
    } else {
        __sysconf(name)
    }
}

#[test]
fn rings_smaller_and_larger_than_a_64_kib_page_carry_traffic_all_the_way_round() {
    // The crate that maps memory remembers the size that it sees first, and needs the true one.
    drop(pair());
    HAS_LARGE_PAGES.set(true);
    assert_eq!(page_size(), PAGE);

    for (depth, cqe_size) in [(16, 64), (8192, 128)] {
        let settings = Device::builder().send_depth(depth).recv_depth(depth).cq_depth(4 * depth);
        let (mut a, mut b) = pair_with(settings.cqe_size(cqe_size));
        let (mut ours, mut theirs, to) = ud_pair(&a, &b);
        let seen = b.card.seen();
        assert!(seen.qps.iter().chain(&seen.cqs).all(|ring| ring.start % PAGE == 0));
        drop(seen);

        for n in 0..u64::from(depth) * 2 + 9 {
            // It straddles two pages.
            let at = PAGE - 4;
            b.recv(&[(at, 8)], n).unwrap();
            a.qp.send_inline(&n.to_ne_bytes(), Post::signalled(n)).unwrap();
            a.done(n);
            b.done(n);
            b.take(at, &n.to_ne_bytes());

            recv(&b, &mut theirs, &[(2 * PAGE - 44, 48)], n).unwrap();
            ours.send_inline(&n.to_ne_bytes(), &to, Post::signalled(n)).unwrap();
            a.done(n);
            b.done(n);
            assert_eq!(b.bytes((2 * PAGE - 44 + UdQp::HEADER, 8)), n.to_ne_bytes());
        }
    }
    HAS_LARGE_PAGES.set(false);
}
