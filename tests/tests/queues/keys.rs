//! What a key opens: direct ones, and indirect ones that a UMR request binds.

use bellpull::raw::{Access, Device, IndirectKey, Operation, Post, Remote};
use bellpull::{ErrorKind, Result};
use bellpull_driver::format::cqe_syndrome::REMOTE_ACCESS_ERR;
use bellpull_tests::bench::roce;

use crate::rig::{End, Span, assert_invalid, connect, every_pair, pair, pair_of};

const READABLE: Access = Access::READ_ONLY.remote_read();

fn post_bind(end: &mut End, key: &mut IndirectKey, spans: &[Span], to: Access) -> Result<Remote> {
    let sges = end.sges(spans);
    // SAFETY: each test drops its keys before its ends, and the memory is never referred to.
    unsafe { end.qp.bind(key, &sges, to, Post::signalled(5)) }
}

fn bind(end: &mut End, key: &mut IndirectKey, spans: &[Span], access: Access) -> Remote {
    let remote = post_bind(end, key, spans, access).unwrap();
    assert_eq!(end.done(5).operation(), Operation::Key);
    remote
}

fn invalidate(end: &mut End, key: &IndirectKey) {
    end.qp.invalidate(key, Post::signalled(6)).unwrap();
    assert_eq!(end.done(6).operation(), Operation::Key);
}

/// Whether the peer's card allows the request that `post` makes. A refusal ends a connection, so
/// each try has a new one.
#[track_caller]
fn is_allowed(a: &mut End, b: &mut End, post: impl FnOnce(&mut End, Post) -> Result<()>) -> bool {
    a.qp = a.cq.rc_qp().build().unwrap();
    let mut theirs = b.cq.rc_qp().build().unwrap();
    connect(&mut a.qp, &mut theirs);
    post(a, Post::signalled(1)).unwrap();
    let syndrome = a.next().syndrome().map(|(syndrome, _)| syndrome);
    assert!(matches!(syndrome, None | Some(REMOTE_ACCESS_ERR)), "{syndrome:?}");
    syndrome.is_none()
}

fn may_read(a: &mut End, b: &mut End, from: Remote, len: usize) -> bool {
    is_allowed(a, b, |a, post| a.read(&[(1, len)], from, post))
}

/// Whether a peer may read, write and add to the word at `remote`.
fn rights(a: &mut End, b: &mut End, remote: Remote) -> [bool; 3] {
    [
        may_read(a, b, remote, 8),
        is_allowed(a, b, |a, post| a.write(&[(0, 8)], remote, post)),
        is_allowed(a, b, |a, post| a.fetch_add((0, 8), remote, 1, post)),
    ]
}

const GRANTS: [(Access, [bool; 3]); 4] = [
    (Access::LOCAL, [false, false, false]),
    (READABLE, [true, false, false]),
    (Access::LOCAL.remote_write(), [false, true, false]),
    (Access::LOCAL.remote_atomic(), [false, false, true]),
];

#[test]
fn a_region_gives_a_peer_only_the_rights_that_were_named_and_none_once_dropped() {
    let (mut a, mut b) = pair();
    for (access, expected) in GRANTS {
        let region = b.device.alloc(100, access).unwrap();
        let remote = region.remote();
        assert_eq!(rights(&mut a, &mut b, remote), expected, "{access:?}");
        assert!(!may_read(&mut a, &mut b, remote, 101));
        drop(region);
        assert_eq!(rights(&mut a, &mut b, remote), [false; 3]);
    }
}

#[test]
fn a_bound_key_gives_only_the_rights_of_its_latest_binding() {
    let (mut a, mut b) = pair();
    let mut key = b.device.indirect_key().unwrap();
    for (access, expected) in GRANTS.into_iter().chain(GRANTS) {
        let remote = bind(&mut b, &mut key, &[(64, 8)], access);
        assert_eq!(rights(&mut a, &mut b, remote), expected, "{access:?}");
        invalidate(&mut b, &key);
    }
}

#[test]
fn a_bound_key_opens_exactly_its_ranges_end_to_end() {
    for (mut a, mut b) in every_pair() {
        let mut key = b.device.indirect_key().unwrap();
        let spans = [(70_001, 5000), (3, 1), (9, 0), (4095, 2)];
        b.fill((0, 100_000), 1);
        let remote = bind(&mut b, &mut key, &spans, READABLE);
        assert!(may_read(&mut a, &mut b, remote, 5003));
        a.take(1, &b.gather(&spans));
        assert!(may_read(&mut a, &mut b, remote.offset(5002), 1));
        assert!(!may_read(&mut a, &mut b, remote, 5004));
        assert!(!may_read(&mut a, &mut b, remote.offset(5003), 1));
        assert!(!may_read(&mut a, &mut b, remote.offset(u64::MAX), 1));
    }
}

#[test]
fn an_invalidated_key_is_refused_and_stays_so_while_it_is_bound_again() {
    let (mut a, mut b) = pair();
    let mut key = b.device.indirect_key().unwrap();
    let first = bind(&mut b, &mut key, &[(0, 8)], READABLE);
    invalidate(&mut b, &key);
    assert!(!may_read(&mut a, &mut b, first, 8));
    let commands = b.card.model.statistics().commands;
    let mut latest = first;
    for _ in 1..256 {
        latest = bind(&mut b, &mut key, &[(0, 8)], READABLE);
        assert!(latest.key != first.key && latest.key >> 8 == first.key >> 8);
        invalidate(&mut b, &key);
    }
    assert_eq!(b.card.model.statistics().commands, commands);
    let current = bind(&mut b, &mut key, &[(0, 8)], READABLE);
    assert!(may_read(&mut a, &mut b, current, 8) && !may_read(&mut a, &mut b, latest, 8));
}

#[test]
fn the_request_after_a_bind_may_carry_the_key() {
    // The second card wants the strong fence on a bind.
    for fence in [1, 0] {
        let (mut a, mut b) = pair_of(&roce(&[("umr_fence", fence)]), &Device::builder());
        let mut key = b.device.indirect_key().unwrap();
        let bytes = b.fill((100, 500), 1);
        a.recv(&[(1000, 4)], 2).unwrap();
        let sge = b.sge((100, 500));
        // SAFETY: the key is dropped before the memory, which is never referred to.
        let remote = unsafe { b.qp.bind(&mut key, &[sge], READABLE, Post::unsignalled(0).more()) };
        b.qp.send_inline(&remote.unwrap().key.to_ne_bytes(), Post::unsignalled(0)).unwrap();
        a.done(2);
        let key = u32::from_ne_bytes(a.bytes((1000, 4)).try_into().unwrap());
        a.read(&[(1, 500)], Remote { address: 0, key }, Post::signalled(1)).unwrap();
        a.done(1);
        a.take(1, &bytes);
    }
}

#[test]
fn binding_a_key_that_is_bound_fails() {
    let (_a, mut b) = pair();
    let mut key = b.device.indirect_key().unwrap();
    bind(&mut b, &mut key, &[(0, 8)], READABLE);
    post_bind(&mut b, &mut key, &[(8, 8)], READABLE).unwrap();
    assert_eq!(b.next().result().unwrap_err().kind(), ErrorKind::Device);
}

#[test]
fn a_key_takes_32_ranges_of_its_own_device_and_no_fewer_than_one_byte() {
    let (mut a, mut b) = pair();
    let mut key = b.device.indirect_key().unwrap();
    let spans: Vec<_> = (0..33).map(|n| (n * 10, 3)).collect();
    assert_invalid(post_bind(&mut b, &mut key, &spans, READABLE), "the limit is 32");
    assert_invalid(post_bind(&mut b, &mut key, &[(0, 0)], READABLE), "0 bytes");
    assert_invalid(post_bind(&mut a, &mut key, &[(0, 8)], READABLE), "another device");
    assert_invalid(a.qp.invalidate(&key, Post::signalled(1)), "another device");
    b.fill((0, 400), 1);
    let remote = bind(&mut b, &mut key, &spans[..32], READABLE);
    assert!(may_read(&mut a, &mut b, remote, 96));
    a.take(1, &b.gather(&spans[..32]));
}

#[test]
fn a_card_without_indirect_keys_says_so() {
    let (a, _b) = pair_of(&roce(&[("imaicl", 0)]), &Device::builder());
    assert_eq!(a.device.indirect_key().unwrap_err().kind(), ErrorKind::Unsupported);
}
