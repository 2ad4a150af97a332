//! UD.

use bellpull::raw::{Device, Post, UdDestination, UdQp};
use bellpull::{ErrorKind, Result};

use crate::rig::{End, Span, assert_invalid, every_pair, fill_ring, ids, pair, pair_with};

const QKEY: u32 = 0x1234;

pub fn ud_pair(a: &End, b: &End) -> (UdQp, UdQp, UdDestination) {
    let (ours, theirs) =
        (a.cq.ud_qp(1).label(11).build().unwrap(), b.cq.ud_qp(QKEY).label(12).build().unwrap());
    let to = ours.destination(&theirs.address(), QKEY).unwrap();
    (ours, theirs, to)
}

pub fn recv(end: &End, qp: &mut UdQp, spans: &[Span], id: u64) -> Result<()> {
    // SAFETY: each test drops its queue pairs before its ends, whose memory is never referred to.
    unsafe { qp.post_recv(&end.sges(spans), id) }
}

fn send(end: &End, qp: &mut UdQp, spans: &[Span], to: &UdDestination) -> Result<()> {
    // SAFETY: as in `recv`.
    unsafe { qp.send(&end.sges(spans), to, Post::signalled(1)) }
}

#[test]
fn datagrams_arrive_behind_the_header_with_their_source() {
    for (mut a, mut b) in every_pair() {
        let (mut ours, mut theirs, to) = ud_pair(&a, &b);
        for len in [0, 1, 32, 64, 940, 941, 4096] {
            let bytes = a.fill((0, len), len);
            let inline = len <= 940;
            recv(&b, &mut theirs, &[(9000, UdQp::HEADER), (1, 4096)], 2).unwrap();
            match inline {
                true => ours.send_inline(&bytes, &to, Post::signalled(1).immediate(9)),
                false => send(&a, &mut ours, &[(0, 5), (5, len - 5)], &to),
            }
            .unwrap();
            assert_eq!(a.done(1).label(), 11);
            let got = b.done(2);
            assert_eq!((got.len(), got.label()), (UdQp::HEADER + len, 12));
            assert_eq!(
                (got.source_qpn(), got.immediate()),
                (ours.address().qpn, inline.then_some(9))
            );
            b.take(1, &bytes);
        }
    }
}

#[test]
fn a_datagram_is_lost_without_the_right_key_or_a_receive() {
    let (mut a, mut b) = pair();
    let (mut ours, mut theirs, to) = ud_pair(&a, &b);
    ours.send_inline(b"no receive", &to, Post::signalled(1)).unwrap();
    assert_eq!(ids(&a.drain()), [1]);
    recv(&b, &mut theirs, &[(0, 100)], 2).unwrap();
    let wrong = ours.destination(&theirs.address(), QKEY + 1).unwrap();
    ours.send_inline(b"wrong key", &wrong, Post::unsignalled(0)).unwrap();
    assert!(b.drain().is_empty());
    ours.send_inline(b"right", &to, Post::unsignalled(0).more()).unwrap();
    ours.ring();
    b.done(2);
    assert_eq!(b.bytes((UdQp::HEADER, 6)), b"right\0");
}

#[test]
fn a_datagram_has_at_most_one_mtu() {
    let (a, b) = pair_with(Device::builder().mtu(1024));
    let (mut ours, _theirs, to) = ud_pair(&a, &b);
    assert_invalid(send(&a, &mut ours, &[(0, 1025)], &to), "the limit is 1024");
    assert_invalid(ours.send_inline(&[0; 941], &to, Post::signalled(1)), "the limit is 940");
}

#[test]
fn failing_a_ud_queue_pair_flushes_its_receives_in_order() {
    let (a, mut b) = pair_with(Device::builder().recv_depth(8));
    let (_ours, mut theirs, _) = ud_pair(&a, &b);
    assert_eq!(fill_ring(|id| recv(&b, &mut theirs, &[(0, 100)], id)), 7);
    theirs.fail().unwrap();
    for id in 0..7 {
        let flushed = b.next();
        assert_eq!(
            (flushed.id(), flushed.result().unwrap_err().kind()),
            (id, ErrorKind::Cancelled)
        );
    }
}
