//! The checks on every access, and keys that UMR binds.

use bellpull_driver::card::{Access, Card, Object};
use bellpull_driver::format::cqe_syndrome::*;
use bellpull_driver::format::wqe_opcode::*;
use bellpull_driver::format::*;
use zerocopy::IntoBytes;

use crate::bench::*;

#[test]
fn a_remote_access_needs_the_key_its_domain_its_range_and_the_right() {
    let bench = Bench::new();
    let near = bench.a.region(&[1; 3000], LOCAL);
    let open = bench.b.region(&[0; 3000], ALL);
    let foreign = bench.b.region_in(bench.b.card.alloc_pd().unwrap(), &[0; 3000], ALL);
    let [no_write, no_read, no_atomic] = [
        Access { remote_write: false, ..ALL },
        Access { remote_read: false, ..ALL },
        Access { remote_atomic: false, ..ALL },
    ]
    .map(|access| bench.b.region(&[0; 3000], access));
    let gone = bench.b.region(&[0; 3000], ALL);
    bench.b.card.destroy(gone.key).unwrap();

    for (opcode, target, reason) in [
        (RDMA_WRITE, open.remote(1), "outside the key's range"),
        (RDMA_READ, remote(open.key.number, open.address(0) - 1), "outside the key's range"),
        (RDMA_WRITE, remote(open.key.number ^ 1, open.address(0)), "tag is stale"),
        (RDMA_WRITE, foreign.remote(0), "another protection domain"),
        (RDMA_WRITE, no_write.remote(0), "does not give that right"),
        (RDMA_READ, no_read.remote(0), "does not give that right"),
        (ATOMIC_FA, no_atomic.remote(0), "does not give that right"),
        (RDMA_WRITE, gone.remote(0), "no such key"),
    ] {
        let (mut a, _b) = bench.pair(RC);
        match opcode {
            ATOMIC_FA => a.post(opcode, &[target, operands(1, 0), near.part(0, 8)]),
            _ => a.post(opcode, &[target, near.whole()]),
        }
        assert_eq!(bench.failure(&mut a), REMOTE_ACCESS_ERR);
        assert!(bench.b.model.statistics().last_failure.unwrap().contains(reason), "{reason}");
    }
    for region in [open, foreign, no_write, no_atomic, gone] {
        assert!(region.bytes() == [0; 3000], "a refused write leaves no byte behind");
    }
}

#[test]
fn local_buffers_are_checked_too() {
    let bench = Bench::new();
    let read_only = bench.a.region(&[1; 8], Access::default());
    let far = bench.b.region(&[0; 16], ALL);
    for (opcode, local, syndrome) in [
        (RDMA_WRITE, read_only.part(1, 8), LOCAL_PROT_ERR),
        (RDMA_READ, read_only.whole(), LOCAL_PROT_ERR),
        (RDMA_READ, inline(&[0; 8]), LOCAL_QP_OP_ERR),
        // A count of zero means 2 GiB.
        (RDMA_WRITE, read_only.part(0, 0), LOCAL_LENGTH_ERR),
    ] {
        let (mut a, _b) = bench.pair(RC);
        a.post(opcode, &[far.remote(0), local]);
        assert_eq!(bench.failure(&mut a), syndrome);
    }
    let (mut a, mut b) = bench.pair(RC);
    a.post_receive(&[read_only.whole()]);
    b.post(SEND, &[inline(&[2; 8])]);
    assert_eq!([bench.failure(&mut a), bench.failure(&mut b)], [LOCAL_PROT_ERR, REMOTE_OP_ERR]);
    assert_eq!(read_only.bytes(), [1; 8]);
}

/// Where a bound key's addresses start.
const START: u64 = 0x1000;

/// Posts a UMR that lets peers read `len` bytes of `ranges` through `key`, under its tag.
fn bind(qp: &mut Qp, key: u32, len: u64, flags: u8, ranges: Vec<u8>) {
    use umr_mask::*;
    let control = UmrCtrlSeg {
        flags: flags | umr_flags::FAIL_IF_BOUND,
        klm_octowords: 4.into(),
        mkey_mask: (FREE | KEY | LEN | START_ADDR | RR | RW).into(),
        ..Default::default()
    };
    let context = MkeyContextSeg {
        access_flags: mkey_context::REMOTE_READ,
        qpn_mkey: (key & 0xff).into(),
        start_addr: START.into(),
        len: len.into(),
        ..Default::default()
    };
    let segments = [control.as_bytes().to_vec(), context.as_bytes().to_vec(), ranges];
    qp.post_with(UMR, ctrl_flags::CQ_UPDATE, key, &segments);
}

fn invalidate(qp: &mut Qp, key: u32) {
    let mask = umr_mask::FREE.into();
    let control = UmrCtrlSeg { flags: umr_flags::INLINE, mkey_mask: mask, ..Default::default() };
    let context = MkeyContextSeg { free: mkey_context::FREE, ..Default::default() };
    let segments = [control.as_bytes().to_vec(), context.as_bytes().to_vec()];
    qp.post_with(UMR, ctrl_flags::CQ_UPDATE, key, &segments);
}

/// Two ranges of a region, 3,000 bytes in all. A KLM is laid out as a data segment is.
fn two_ranges(region: &Region) -> Vec<u8> {
    [region.part(6000, 1000), region.part(10, 2000), vec![0; 32]].concat()
}

fn indirect_key(node: &Node) -> Object {
    node.card.create_indirect_key(node.pd, 4).unwrap()
}

#[test]
fn a_bound_key_opens_exactly_its_ranges_until_it_is_invalidated() {
    let bench = Bench::new();
    let (hidden, near) =
        (bench.b.region(&pattern(8000, 3), LOCAL), bench.a.region(&[0; 3000], LOCAL));
    let list = bench.b.region(&two_ranges(&hidden), LOCAL);
    let (_, mut binder) = bench.pair(RC);
    let attempt = |opcode, key, offset| {
        let (mut a, _b) = bench.pair(RC);
        a.post(opcode, &[remote(key, START + offset), near.whole()]);
        bench.wait(&mut a).syndrome()
    };
    let index = indirect_key(&bench.b).number & !0xff;
    for (tag, flags, ranges) in [(1, umr_flags::INLINE, two_ranges(&hidden)), (2, 0, list.whole())]
    {
        let key = index | tag;
        assert_eq!(attempt(RDMA_READ, key, 0), Some(REMOTE_ACCESS_ERR));
        bind(&mut binder, key, 3000, flags, ranges);
        bench.done(&mut binder);
        near.memory.write(0, &[0; 3000]);
        assert_eq!(attempt(RDMA_READ, key, 0), None);
        assert!(near.bytes() == [&hidden.bytes()[6000..7000], &hidden.bytes()[10..2010]].concat());
        for (opcode, key, offset) in
            [(RDMA_READ, key, 1), (RDMA_WRITE, key, 0), (RDMA_READ, key - 1, 0)]
        {
            assert_eq!(attempt(opcode, key, offset), Some(REMOTE_ACCESS_ERR));
        }
        invalidate(&mut binder, key);
        bench.done(&mut binder);
        assert_eq!(attempt(RDMA_READ, key, 0), Some(REMOTE_ACCESS_ERR));
    }
}

#[test]
fn a_key_cannot_be_bound_twice_or_from_another_domain() {
    let bench = Bench::new();
    let hidden = bench.a.region(&[0; 8000], LOCAL);
    let own = indirect_key(&bench.a).number;
    let foreign = bench.a.card.create_indirect_key(bench.a.card.alloc_pd().unwrap(), 4).unwrap();
    for (key, expected) in [
        (own, None),
        (own, Some(MW_BIND_ERR)),
        (foreign.number, Some(MW_BIND_ERR)),
        (hidden.key.number, Some(MW_BIND_ERR)),
    ] {
        let (mut a, _b) = bench.pair(RC);
        bind(&mut a, key, 3000, umr_flags::INLINE, two_ranges(&hidden));
        assert_eq!(bench.wait(&mut a).syndrome(), expected);
    }
}

#[test]
fn invalidating_a_key_stops_a_read_that_is_under_way() {
    let bench = Bench::new();
    let len = 1 << 20;
    let (hidden, near) =
        (bench.b.region(&vec![1; len], LOCAL), bench.a.region(&vec![0; len], LOCAL));
    let ((mut a, _b), (_, mut binder)) = (bench.pair(RC), bench.pair(RC));
    let key = indirect_key(&bench.b).number;
    bind(&mut binder, key, len as u64, umr_flags::INLINE, [hidden.whole(), vec![0; 48]].concat());
    bench.done(&mut binder);
    a.post(RDMA_READ, &[remote(key, START), near.whole()]);
    for _ in 0..3 {
        bench.a.model.turn();
        bench.b.model.turn();
    }
    invalidate(&mut binder, key);
    assert_eq!(bench.failure(&mut a), REMOTE_ACCESS_ERR);
    assert_eq!((near.bytes()[0], near.bytes()[len - 1]), (1, 0));
}

#[test]
fn a_key_that_names_itself_is_an_error_and_no_endless_loop() {
    let bench = Bench::new();
    let (mut a, mut b) = bench.pair(RC);
    let (key, near) = (indirect_key(&bench.b).number, bench.a.region(&[0; 8], LOCAL));
    bind(&mut b, key, 8, umr_flags::INLINE, [data(key, START, 8), vec![0; 48]].concat());
    bench.done(&mut b);
    a.post(RDMA_READ, &[remote(key, START), near.whole()]);
    assert_eq!(bench.failure(&mut a), REMOTE_ACCESS_ERR);
    assert_eq!(bench.b.model.statistics().last_failure, Some("keys are nested too deeply"));
}
