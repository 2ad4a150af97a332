//! Each RC operation, when nothing goes wrong.

use bellpull_driver::format::wqe_opcode::*;
use bellpull_driver::format::*;
use bellpull_model::Model;

use crate::bench::*;

#[test]
fn sends_of_every_size_arrive_whole_in_packets_of_the_path_mtu() {
    for profile in [roce, infiniband] {
        let bench = Bench::in_memory(|| Model::builder(profile()));
        let (mut a, mut b) = bench.pair(RC);
        for len in [1, 3, 1023, 1024, 1025, 4096, 200_001] {
            let source = bench.a.region(&pattern(len, 1), LOCAL);
            let target = bench.b.region(&vec![0; len], LOCAL);
            let before = bench.a.model.statistics().packets_sent;
            b.post_receive(&[target.whole()]);
            a.post(SEND, &[source.whole()]);
            let received = bench.done(&mut b);
            assert_eq!((received.opcode(), received.len()), (cqe_opcode::RESP_SEND, len));
            assert_eq!(bench.done(&mut a).opcode(), cqe_opcode::REQ);
            assert!(target.bytes() == source.bytes());
            assert_eq!(bench.a.model.statistics().packets_sent - before, len.div_ceil(1024) as u64);
        }
    }
}

#[test]
fn gather_and_scatter_lists_need_not_line_up() {
    let bench = Bench::new();
    let (mut a, mut b) = bench.pair(RC);
    let (source, target) =
        (bench.a.region(&pattern(5000, 1), LOCAL), bench.b.region(&[0; 6000], LOCAL));
    b.post_receive(&[target.part(5000, 7), target.part(0, 2000), target.part(2500, 2400)]);
    a.post(SEND, &[inline(b"header"), source.part(3000, 1500), source.part(0, 1700)]);
    assert_eq!(bench.done(&mut b).len(), 3206);
    let (sent, got) = (source.bytes(), target.bytes());
    let message = [b"header", &sent[3000..4500], &sent[..1700]].concat();
    assert!([&got[5000..5007], &got[..2000], &got[2500..3699]].concat() == message);
    assert!(got[3699..5000].iter().all(|&byte| byte == 0));
}

#[test]
fn immediates_arrive_with_sends_and_with_writes() {
    let bench = Bench::new();
    let (mut a, mut b) = bench.pair(RC);
    let (source, target) =
        (bench.a.region(&pattern(3000, 1), LOCAL), bench.b.region(&[0; 3000], ALL));
    b.post_receive(&[]);
    b.post_receive(&[]);
    a.post_with(SEND_IMM, ctrl_flags::SOLICITED, 7, &[]);
    a.post_with(RDMA_WRITE_IMM, 0, 8, &[target.remote(0), source.whole()]);
    for (opcode, immediate, len) in
        [(cqe_opcode::RESP_SEND_IMM, 7, 0), (cqe_opcode::RESP_WR_IMM, 8, 3000)]
    {
        let done = bench.done(&mut b);
        assert_eq!(
            (done.opcode(), done.cqe.imm_inval_pkey.get(), done.len()),
            (opcode, immediate, len)
        );
        assert_eq!(done.cqe.op_own & cqe_flags::SOLICITED != 0, immediate == 7);
    }
    assert!(target.bytes() == source.bytes());
    bench.settle();
    assert!(a.cq.poll().is_none(), "neither request was signalled");
}

#[test]
fn reads_of_every_size_come_back_whole() {
    let bench = Bench::new();
    for reads in [1, 16] {
        let (mut a, _b) = bench.pair(Options { reads_out: reads, reads_in: reads, ..RC });
        for len in [1, 1024, 1025, 32 << 10, (32 << 10) + 1, 500_000] {
            let (source, target) =
                (bench.b.region(&pattern(len, 2), ALL), bench.a.region(&vec![0; len], LOCAL));
            a.post(RDMA_READ, &[source.remote(0), target.whole()]);
            assert_eq!(bench.done(&mut a).len(), len);
            assert!(target.bytes() == source.bytes());
        }
    }
}

#[test]
fn an_empty_write_or_read_needs_no_key() {
    let bench = Bench::new();
    let (mut a, _b) = bench.pair(RC);
    for opcode in [RDMA_WRITE, RDMA_READ] {
        a.post(opcode, &[remote(0xdead, 0)]);
        assert_eq!(bench.done(&mut a).len(), 0);
    }
}

#[test]
fn atomics_change_the_word_and_return_the_old_one() {
    let bench = Bench::new();
    let (mut a, _b) = bench.pair(RC);
    let (word, result) =
        (bench.b.region(&40u64.to_ne_bytes(), ALL), bench.a.region(&[0; 8], LOCAL));
    for (opcode, operand, compare, old, new) in
        [(ATOMIC_FA, 2, 0, 40u64, 42u64), (ATOMIC_CS, 9, 41, 42, 42), (ATOMIC_CS, 9, 42, 42, 9)]
    {
        a.post(opcode, &[word.remote(0), operands(operand, compare), result.whole()]);
        bench.done(&mut a);
        assert_eq!([result.bytes(), word.bytes()], [old.to_ne_bytes(), new.to_ne_bytes()]);
    }
}

#[test]
fn only_a_fence_keeps_a_send_behind_the_read_that_fills_its_buffer() {
    for (fence, expected) in [(0, [0; 8]), (ctrl_flags::FENCE, [5; 8])] {
        let bench = Bench::new();
        let (mut a, mut b) = bench.pair(RC);
        let (far, near) = (bench.b.region(&[5; 8], ALL), bench.a.region(&[0; 8], LOCAL));
        let echo = bench.b.region(&[1; 8], LOCAL);
        b.post_receive(&[echo.whole()]);
        a.stage(RDMA_READ, 0, 0, &[far.remote(0), near.whole()]);
        a.post_with(SEND, fence, 0, &[near.whole()]);
        bench.done(&mut b);
        assert_eq!(echo.bytes(), expected);
    }
}

#[test]
fn a_nop_completes_in_its_turn_and_sends_nothing() {
    let bench = Bench::new();
    let (mut a, _b) = bench.pair(RC);
    a.post(RDMA_WRITE, &[remote(0, 0)]);
    a.post(NOP, &[]);
    bench.a.model.turn();
    assert!(a.cq.poll().is_none(), "the write is not acknowledged yet");
    assert_eq!([bench.done(&mut a).counter(), bench.done(&mut a).counter()], [0, 1]);
    assert_eq!(bench.a.model.statistics().packets_sent, 1);
}

#[test]
fn two_queue_pairs_of_one_card_talk_without_a_cable() {
    for profile in [roce, infiniband] {
        let bench = Bench::on_udp(|| Model::builder(profile()));
        let node = &bench.a;
        let (mut first, second) = (node.qp(RC, None), node.qp(RC, None));
        let path = node.path_to(&node.port());
        node.connect(&first, path, second.object.number, RC);
        node.connect(&second, path, first.object.number, RC);
        node.model.with_device(|device| device.set_cable(false));
        let (source, target) =
            (node.region(&pattern(9000, 1), LOCAL), node.region(&[0; 9000], ALL));
        first.post(RDMA_WRITE, &[target.remote(0), source.whole()]);
        bench.done(&mut first);
        assert!(target.bytes() == source.bytes());
    }
}

#[test]
fn traffic_crosses_the_wrap_of_the_ring_counters() {
    let bench = Bench::new();
    let (mut a, mut b) = bench.pair(RC);
    let target = bench.b.region(&[0; 128], LOCAL);
    for count in 0..70_000u32 {
        // Three blocks do not divide the ring, so some requests wrap around its end.
        let (message, index) = ([count as u8; 120], a.blocks_posted);
        b.post_receive(&[target.whole()]);
        a.post(SEND, &[inline(&message)]);
        bench.settle();
        assert_eq!(b.cq.poll().unwrap().counter(), count as u16);
        assert_eq!(a.cq.poll().unwrap().counter(), index);
        assert_eq!(target.bytes()[..120], message);
    }
}
