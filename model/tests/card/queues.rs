//! Doorbells, completion queues and shared receive queues.

use std::time::Duration;

use bellpull_driver::card::{Card, Event};
use bellpull_driver::format::cqe_syndrome::*;
use bellpull_driver::format::wqe_opcode::*;
use bellpull_driver::format::*;
use bellpull_model::Model;

use crate::bench::*;

#[test]
fn a_request_without_a_doorbell_never_runs() {
    let bench = Bench::new();
    let (mut a, _b) = bench.pair(RC);
    bench.settle();
    a.stage(NOP, ctrl_flags::CQ_UPDATE, 0, &[]);
    bench.fabric().advance(Duration::from_secs(100));
    assert!(!bench.a.model.turn() && a.cq.poll().is_none());
    a.ring_doorbell();
    assert!(bench.a.model.turn() && a.cq.poll().is_some());
}

#[test]
fn malformed_requests_fail_in_order_and_flush_the_rest() {
    let bench = Bench::in_memory(|| Model::builder(roce().with("log_max_msg", 12).unwrap()));
    let source = bench.a.region(&[0; 5000], LOCAL);
    let overlong = inline(&[0; 100])[..32].to_vec();
    for (opcode, segments, syndrome) in [
        (ATOMIC_MASKED_FA, vec![], LOCAL_QP_OP_ERR),
        (RDMA_WRITE, vec![], LOCAL_QP_OP_ERR),
        (SEND, vec![overlong], LOCAL_QP_OP_ERR),
        (SEND, vec![source.part(0, 4097)], LOCAL_LENGTH_ERR),
        (ATOMIC_FA, vec![remote(0, 0), operands(0, 0), source.part(0, 4)], LOCAL_LENGTH_ERR),
    ] {
        let (mut a, _b) = bench.pair(RC);
        a.post(RDMA_WRITE, &[remote(0, 0)]);
        a.post_with(opcode, 0, 0, &segments);
        a.post_with(NOP, 0, 0, &[]);
        let outcomes =
            [(); 3].map(|()| bench.wait(&mut a)).map(|done| (done.counter(), done.syndrome()));
        assert_eq!(outcomes, [(0, None), (1, Some(syndrome)), (2, Some(WR_FLUSH_ERR))]);
    }
}

#[test]
fn posting_past_the_ring_or_overwriting_a_request_in_flight_is_caught() {
    let bench = Bench::new();
    let (mut a, _b) = bench.pair(RC);
    a.post(RDMA_WRITE, &[remote(0, 0)]);
    bench.fabric().drop_packet(0);
    bench.settle();
    // The last of these takes the place of the write, which the card has yet to send again.
    (0..1 << Qp::LOG_BLOCKS).for_each(|_| a.stage(NOP, 0, 0, &[]));
    assert_eq!(bench.failure(&mut a), LOCAL_QP_OP_ERR);

    let (mut a, _b) = bench.pair(RC);
    (0..=1 << Qp::LOG_BLOCKS).for_each(|_| a.post(NOP, &[]));
    assert_eq!(bench.failure(&mut a), LOCAL_QP_OP_ERR);
}

#[test]
fn a_full_completion_queue_overruns_and_takes_its_queue_pair_along() {
    let bench = Bench::new();
    let (mut a, _b) = bench.pair(Options { log_cq: 2, ..RC });
    (0..4).for_each(|_| a.post(NOP, &[]));
    bench.settle();
    assert_eq!(bench.a.events(), []);
    a.post(NOP, &[]);
    bench.settle();
    let events = bench.a.events();
    assert!(
        matches!(events[..], [Event::CqFailed { cqn }, Event::QpFailed { .. }] if cqn == a.cq.object.number)
    );
    assert_eq!(std::iter::from_fn(|| a.cq.poll()).count(), 4);
    assert_eq!(bench.a.model.statistics().cq_overruns, 1);
}

#[test]
fn small_payloads_arrive_inside_the_entry_and_leave_the_buffer_alone() {
    for (cqe_size, most) in [(64, 32), (128, 64)] {
        let bench = Bench::new();
        let (mut a, mut b) = bench.pair(Options { cqe_size, scatter: true, ..RC });
        for len in [1, 32, 33, 64, 65] {
            let message = pattern(len, 1);
            let (source, target) =
                (bench.a.region(&message, ALL), bench.b.region(&vec![0; len], LOCAL));
            b.post_receive(&[target.whole()]);
            a.post(SEND, &[source.whole()]);
            let received = bench.done(&mut b);
            b.post(RDMA_READ, &[source.remote(0), target.whole()]);
            for done in [received, bench.done(&mut b)] {
                assert_eq!(done.scattered(), (len <= most).then_some(&message[..]));
            }
            assert_eq!(target.bytes() == message, len > most);
        }
    }
}

#[test]
fn completions_are_stamped_by_the_cards_clock() {
    let bench = Bench::new();
    let (mut a, _b) = bench.pair(RC);
    bench.fabric().advance(Duration::from_millis(5));
    a.post(NOP, &[]);
    let khz = u64::from(bench.a.card.capabilities().clock_khz);
    assert_eq!((khz, bench.done(&mut a).cqe.timestamp.get()), (1_000_000, 5 * khz));
}

#[test]
fn a_shared_queue_follows_its_links_and_outlives_a_failed_user() {
    let bench = Bench::new();
    let mut srq = bench.b.srq();
    let [mut first, mut second] =
        [(); 2].map(|()| (bench.a.qp(RC, None), bench.b.qp(RC, Some(&srq))));
    bench.connect(&first.0, &first.1, RC);
    bench.connect(&second.0, &second.1, RC);
    let target = bench.b.region(&[0; 3], LOCAL);
    for (place, (index, next)) in [(0, 9), (9, 4), (4, 1)].into_iter().enumerate() {
        srq.post(index, next, &[target.part(place, 1)]);
    }
    let send = |(a, b): &mut (Qp, Qp), byte| {
        a.post(SEND, &[inline(&[byte])]);
        bench.done(b).counter()
    };
    assert_eq!([send(&mut first, 1), send(&mut second, 2)], [0, 9]);
    bench.b.card.fail_qp(first.1.object).unwrap();
    assert_eq!(bench.b.events(), [Event::LastWqeReached { qpn: first.1.object.number }]);
    assert!(first.1.cq.poll().is_none(), "shared receives are not flushed");
    assert_eq!(send(&mut second, 3), 4);
    assert_eq!(target.bytes(), [1, 2, 3]);
}

#[test]
fn a_receive_that_a_failed_queue_pair_was_filling_is_given_back() {
    let bench = Bench::new();
    let mut srq = bench.b.srq();
    let (mut a, mut b) = (bench.a.qp(RC, None), bench.b.qp(RC, Some(&srq)));
    bench.connect(&a, &b, RC);
    let (source, target) = (bench.a.region(&[1; 2000], LOCAL), bench.b.region(&[0; 2000], LOCAL));
    srq.post(0, 1, &[target.whole()]);
    bench.fabric().drop_packet(1);
    a.post(SEND, &[source.whole()]);
    bench.settle();
    bench.b.card.fail_qp(b.object).unwrap();
    assert_eq!(
        b.cq.poll().map(|done| (done.syndrome(), done.counter())),
        Some((Some(WR_FLUSH_ERR), 0))
    );
}
