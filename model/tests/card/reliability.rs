//! RC over a wire that misbehaves, and against a peer that does.

use std::time::Duration;

use bellpull_driver::card::{Card, Event, Service};
use bellpull_driver::format::cqe_syndrome::*;
use bellpull_driver::format::wqe_opcode::*;
use bellpull_driver::format::*;
use bellpull_model::{Fault, Model};

use crate::bench::*;

/// Runs `rounds` of every operation at once, and checks that each took effect once and in order.
pub fn mixed_traffic(bench: &Bench, options: Options, len: usize, rounds: u64) {
    let (mut a, mut b) = bench.pair(options);
    let (counter, old) = (bench.b.region(&[0; 8], ALL), bench.a.region(&[0; 16], LOCAL));
    let (source, back) =
        (bench.a.region(&vec![0; len], LOCAL), bench.a.region(&vec![0; len], LOCAL));
    let (sent, written) =
        (bench.b.region(&vec![0; len], LOCAL), bench.b.region(&vec![0; len], ALL));
    for round in 0..rounds {
        source.memory.write(0, &pattern(len, round));
        b.post_receive(&[sent.whole()]);
        b.post_receive(&[]);
        let first = a.blocks_posted;
        a.post(ATOMIC_FA, &[counter.remote(0), operands(1, 0), old.part(0, 8)]);
        a.post_with(RDMA_WRITE_IMM, ctrl_flags::CQ_UPDATE, 1, &[written.remote(0), source.whole()]);
        a.post(RDMA_READ, &[written.remote(0), back.whole()]);
        a.post(ATOMIC_FA, &[counter.remote(0), operands(1, 0), old.part(8, 8)]);
        b.post_receive(&[sent.whole()]);
        a.post(SEND, &[]);
        a.post(SEND, &[source.whole()]);
        for request in 0..6 {
            assert_eq!(bench.done(&mut a).counter(), first.wrapping_add(request));
        }
        assert_eq!([(); 3].map(|()| bench.done(&mut b).len()), [len, 0, len]);
        assert_eq!(old.bytes(), [2 * round, 2 * round + 1].map(u64::to_ne_bytes).concat());
        assert!(sent.bytes() == source.bytes() && back.bytes() == source.bytes());
    }
    bench.settle();
    assert!(a.cq.poll().is_none() && b.cq.poll().is_none());
}

#[test]
fn every_operation_survives_the_loss_of_any_one_packet() {
    let clean = Bench::new();
    mixed_traffic(&clean, RC, 3000, 1);
    assert_eq!(clean.a.model.statistics().retries, 0);
    let mut retries = 0;
    for nth in 0..clean.fabric().packets() {
        let bench = Bench::new();
        bench.fabric().drop_packet(nth);
        mixed_traffic(&bench, RC, 3000, 1);
        retries += bench.a.model.statistics().retries;
    }
    assert!(retries >= clean.a.model.statistics().packets_sent);
}

fn unruly(seed: u64) -> Bench {
    let faults =
        [Fault::Drop(0.03), Fault::Duplicate(0.05), Fault::Reorder(0.05), Fault::Seed(seed)];
    Bench::in_memory(|| Model::builder(roce()).faults(faults))
}

#[test]
fn every_operation_runs_once_despite_loss_duplication_and_reordering() {
    for seed in 0..60 {
        let (bench, reads) = (unruly(seed), 1 << (seed % 4));
        let options = Options { mtu: 256, reads_out: reads, reads_in: reads, ..RC };
        mixed_traffic(&bench, options, [100, 700, 30_000][seed as usize % 3], 20);
        assert!(bench.a.model.statistics().retries > 0);
    }
}

#[test]
fn a_seed_replays_a_run_exactly() {
    let run = |seed| {
        let bench = unruly(seed);
        mixed_traffic(&bench, RC, 20_000, 10);
        (bench.fabric().packets(), bench.fabric().now())
    };
    assert_eq!(run(1), run(1));
    assert_ne!(run(1), run(2));
}

#[test]
fn a_silent_peer_costs_the_retries_and_then_the_queue() {
    let bench = Bench::in_memory(|| Model::builder(roce()).fault(Fault::Blackhole));
    let (mut a, _b) = bench.pair(RC);
    a.post_receive(&[]);
    a.post_with(SEND, 0, 0, &[]);
    a.post_with(SEND, 0, 0, &[]);
    assert_eq!(
        [(); 3].map(|()| bench.failure(&mut a)),
        [TRANSPORT_RETRY_EXC_ERR, WR_FLUSH_ERR, WR_FLUSH_ERR]
    );
    assert_eq!(bench.a.model.statistics().packets_sent, 2 * 8);
    // One, two and six times four time-outs of 4.096 µs × 2^14.
    assert_eq!(bench.fabric().now(), Duration::from_nanos(4096 << 14) * 27);

    a.post(SEND, &[]);
    a.post_receive(&[]);
    let late = [(); 2].map(|()| bench.wait(&mut a)).map(|done| (done.syndrome(), done.counter()));
    assert!(late.contains(&(Some(WR_FLUSH_ERR), 2)) && late.contains(&(Some(WR_FLUSH_ERR), 1)));
}

#[test]
fn a_peer_that_is_not_turned_for_a_second_is_not_taken_for_dead() {
    let bench = Bench::new();
    let (mut a, _b) = bench.pair(RC);
    a.post(RDMA_WRITE, &[remote(0, 0)]);
    for _ in 0..1000 {
        bench.a.model.turn();
        bench.fabric().advance(Duration::from_millis(1));
    }
    bench.done(&mut a);
}

#[test]
fn a_send_waits_for_a_receive_as_long_as_rnr_retry_allows() {
    let bench = Bench::new();
    let (mut a, mut b) = bench.pair(RC);
    a.post(SEND, &[]);
    for _ in 0..20 {
        bench.settle();
        bench.fabric().advance(Duration::from_micros(640));
    }
    assert_eq!(bench.b.model.statistics().not_ready, 20);
    b.post_receive(&[]);
    bench.done(&mut a);

    let (mut a, _b) = bench.pair(Options { rnr_retries: 2, ..RC });
    a.post(SEND, &[]);
    assert_eq!(bench.failure(&mut a), RNR_RETRY_EXC_ERR);
    assert_eq!(bench.b.model.statistics().not_ready, 20 + 3);
}

#[test]
fn a_message_longer_than_its_receive_fails_both_ends() {
    for scatter in [false, true] {
        let bench = Bench::new();
        let (mut a, mut b) = bench.pair(Options { scatter, ..RC });
        let target = bench.b.region(&[0; 16], LOCAL);
        b.post_receive(&[target.part(0, 8)]);
        a.post(SEND, &[inline(&[1; 9])]);
        assert_eq!(
            [bench.failure(&mut a), bench.failure(&mut b)],
            [REMOTE_INVAL_REQ_ERR, LOCAL_LENGTH_ERR]
        );
        assert_eq!(target.bytes(), [0; 16]);
    }
}

#[test]
fn a_responder_refuses_what_its_queue_pair_does_not_allow() {
    let bench = Bench::new();
    let (far, near) = (bench.b.region(&[0; 16], ALL), bench.a.region(&[1; 8], LOCAL));
    let closed = Options { service: Service::Rc { access: LOCAL }, ..RC };
    let atomic = |offset| vec![far.remote(offset), operands(1, 0), near.whole()];
    for (options, opcode, segments) in [
        (closed, RDMA_WRITE, vec![far.remote(0), near.whole()]),
        (closed, RDMA_READ, vec![far.remote(0), near.whole()]),
        (closed, ATOMIC_FA, atomic(0)),
        (RC, ATOMIC_FA, atomic(4)),
    ] {
        let (mut a, b) = bench.pair(options);
        a.post(opcode, &segments);
        assert_eq!(bench.failure(&mut a), REMOTE_INVAL_REQ_ERR);
        assert!(
            matches!(bench.b.events()[..], [Event::QpFailed { qpn, .. }] if qpn == b.object.number)
        );
        assert_eq!(far.bytes(), [0; 16]);
    }
}

#[test]
fn more_reads_than_the_responder_takes_are_an_invalid_request() {
    let bench = Bench::new();
    let (mut a, _b) = bench.pair(Options { reads_out: 4, reads_in: 2, ..RC });
    (0..3).for_each(|_| a.post(RDMA_READ, &[remote(0, 0)]));
    assert_eq!(
        [(); 3].map(|()| bench.wait(&mut a).syndrome()),
        [None, None, Some(REMOTE_INVAL_REQ_ERR)]
    );
}

#[test]
fn ends_that_disagree_on_the_mtu_fail_at_the_first_long_message() {
    let bench = Bench::new();
    let (mut a, b) = (bench.a.qp(RC, None), bench.b.qp(RC, None));
    bench.a.connect(
        &a,
        bench.a.path_to(&bench.b.port()),
        b.object.number,
        Options { mtu: 4096, ..RC },
    );
    bench.b.connect(&b, bench.b.path_to(&bench.a.port()), a.object.number, RC);
    let (source, target) = (bench.a.region(&[1; 2000], LOCAL), bench.b.region(&[0; 2000], ALL));
    a.post(RDMA_WRITE, &[target.remote(0), source.part(0, 1000)]);
    a.post(RDMA_WRITE, &[target.remote(0), source.whole()]);
    assert_eq!([(); 2].map(|()| bench.wait(&mut a).syndrome()), [None, Some(REMOTE_INVAL_REQ_ERR)]);
}

#[test]
fn a_pulled_cable_is_reported_and_traffic_resumes_when_it_is_back() {
    let bench = Bench::new();
    let (mut a, _b) = bench.pair(RC);
    bench.b.model.with_device(|device| device.set_cable(false));
    assert_eq!(bench.b.events(), [Event::PortChanged { port: 1 }]);
    assert_eq!(bench.b.card.port(1).unwrap().state, bellpull_driver::card::PortState::Down);
    a.post(RDMA_WRITE, &[remote(0, 0)]);
    bench.settle();
    assert!(a.cq.poll().is_none());
    bench.b.model.with_device(|device| device.set_cable(true));
    bench.done(&mut a);
}
