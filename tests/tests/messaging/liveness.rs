//! The default deadlines, in simulated time; and peers that are slow, not dead.

use std::time::Duration;

use bellpull::{Access, Buffer, Endpoint, ErrorKind, Match, Request, State, Worker};
use bellpull_model::{Fault, Kind};

use crate::rig::{LARGE, PATIENCE, Pair, Setup, assert_error, assert_message, failed_buffer, link};

const SECOND: Duration = Duration::from_secs(1);

/// Makes progress for `workers` alone, for that long.
fn run_for(setup: &Setup, time: Duration, workers: &mut [&mut Worker]) {
    let end = setup.now() + time;
    setup.pass(|| {
        let busy = workers.iter_mut().fold(false, |busy, worker| worker.progress() | busy);
        (busy, (setup.now() >= end).then_some(()))
    });
}

/// Each way of waiting on a peer that sends nothing more by itself.
const WAYS: [fn(&mut Pair) -> Request; 3] = [
    |pair| pair.a.recv(Match::any().source(pair.to_b), Buffer::new(8)),
    |pair| pair.send(1, LARGE),
    |pair| (0..5).map(|tag| pair.send(tag, 8000)).last().unwrap(),
];

fn a_killed_peer_fails_a_request_that_waits_on_it_within_10_s() {
    for (way, is_unplugged) in WAYS.into_iter().flat_map(|way| [(way, true), (way, false)]) {
        let setup = Setup::simulated().context(|context| context.receive_window(32 << 10));
        let mut pair = setup.pair();
        let mut request = way(&mut pair);
        run_for(&setup, 13 * SECOND, &mut [&mut pair.a, &mut pair.b]);
        assert_eq!(pair.a.state(pair.to_b), Ok(State::Open));
        let Pair { mut a, b, .. } = pair;
        let _context = b.context().clone();
        if is_unplugged {
            b.card.inject(Fault::Blackhole)
        } else {
            drop(b.worker)
        }
        let (outcome, time) = setup.pass(|| (a.progress(), a.test(&mut request)));
        failed_buffer(outcome, ErrorKind::Unreachable);
        assert!(time < 10 * SECOND, "{time:?}");
    }
}

fn a_side_that_only_receives_hears_of_a_watched_peers_death_and_probes_no_other() {
    for timeout in [10 * SECOND, SECOND, 60 * SECOND] {
        let setup = Setup::simulated().context(|context| context.peer_timeout(timeout));
        let mut pair = setup.pair();
        let _from_any = pair.a.recv(Match::any(), Buffer::new(8));
        run_for(&setup, timeout, &mut [&mut pair.a, &mut pair.b]);
        let packets = setup.packets();
        pair.b.card.inject(Fault::Blackhole);
        run_for(&setup, 2 * timeout, &mut [&mut pair.a]);
        assert_eq!((setup.packets(), pair.a.next_ended()), (packets, None));

        pair.a.watch(pair.to_b, true).unwrap();
        let (ended, time) = setup.pass(|| (pair.a.progress(), pair.a.next_ended()));
        assert!(ended == pair.to_b && (timeout / 10..timeout).contains(&time), "{time:?}");
        assert_eq!(pair.a.state(ended).unwrap_err().kind(), ErrorKind::Unreachable);
        assert_eq!(pair.a.next_ended(), None);
    }
}

fn a_watched_peers_close_is_reported_too() {
    let mut pair = Setup::stepped().pair();
    pair.b.watch(pair.to_a, true).unwrap();
    pair.close().unwrap();
    assert_eq!(pair.until(|pair| pair.b.next_ended()), pair.to_a);
    assert_eq!(pair.b.state(pair.to_a), Ok(State::Closed));
}

/// F2.
fn a_close_returns_within_5_s_with_a_silent_peer_and_a_full_window() {
    let setup = Setup::simulated()
        .context(|context| context.receive_window(32 << 10).peer_timeout(PATIENCE * 10));
    let mut pair = setup.pair();
    pair.b.card.inject(Fault::Blackhole);
    let sends = Vec::from_iter((0..400).map(|tag| pair.send(tag, LARGE)));
    pair.a.start_close(pair.to_b).unwrap();
    let (error, time) = setup.pass(|| (pair.a.progress(), pair.a.state(pair.to_b).err()));
    assert!(
        error.kind() == ErrorKind::TimedOut && time < 5 * SECOND + SECOND / 20,
        "{time:?}: {error}"
    );
    for mut send in sends {
        failed_buffer(pair.a.test(&mut send).unwrap(), ErrorKind::TimedOut);
    }
}

fn a_peer_that_computes_for_minutes_with_its_receives_used_up_is_not_taken_for_dead() {
    let setup = Setup::simulated().queues(|queues| queues.recv_depth(8));
    let mut pair = setup.pair();
    let answer = pair.a.recv(Match::any().source(pair.to_b), Buffer::new(8));
    run_for(&setup, 180 * SECOND, &mut [&mut pair.a]);
    (0..20).for_each(|tag| pair.send_copy(tag, 8));
    run_for(&setup, 15 * SECOND, &mut [&mut pair.a]);
    (0..20).for_each(|tag| pair.expect(tag, 8));
    pair.b.send(pair.to_a, 1, b"done").unwrap();
    assert_eq!(pair.wait_a(answer).unwrap().bytes(), b"done");
}

fn our_own_absence_condemns_no_peer() {
    let setup = Setup::simulated();
    let mut pair = setup.pair();
    pair.a.watch(pair.to_b, true).unwrap();
    for _ in 0..10 {
        pair.a.progress();
        run_for(&setup, 60 * SECOND, &mut [&mut pair.b]);
    }
    pair.arrive();
}

/// In real time, since on UD it is the helper thread that answers.
fn a_worker_that_makes_no_call_is_alive_until_it_is_dropped() {
    let Pair { mut a, b, to_b, .. } = Setup::threaded()
        .context(|context| context.peer_timeout(2 * SECOND).close_timeout(Duration::ZERO))
        .pair();
    let mut sent = a.send_buffer(to_b, 1, Buffer::new(LARGE));
    assert_error(a.wait(&mut sent, 5 * SECOND), ErrorKind::TimedOut, "goes on");
    assert!(!sent.is_spent());
    // It says nothing as it goes, and its context stays.
    let context = b.context().clone();
    b.card.inject(Fault::Blackhole);
    drop(b.worker);
    b.card.clear_faults();
    failed_buffer(a.wait(&mut sent, PATIENCE), ErrorKind::Unreachable);
    assert!(sent.is_spent());
    drop(context);
}

fn a_peer_that_gave_up_during_a_partition_is_found_out_and_no_close_says_that_all_arrived() {
    for is_closed in [true, false] {
        let setup = Setup::simulated();
        let mut pair = setup.pair();
        pair.b.watch(pair.to_a, true).unwrap();
        pair.b.card.inject(Fault::Blackhole);
        setup.pass(|| (pair.step(), pair.b.next_ended()));
        run_for(&setup, 2 * SECOND, &mut [&mut pair.b]);
        pair.b.card.clear_faults();
        pair.send_copy(1, 8);
        if is_closed { pair.a.start_close(pair.to_b) } else { pair.a.watch(pair.to_b, true) }
            .unwrap();
        let is_over = |state: &_| ![Ok(State::Open), Ok(State::Closing)].contains(state);
        let (state, time) =
            setup.pass(|| (pair.step(), Some(pair.a.state(pair.to_b)).filter(is_over)));
        assert!(state.is_err() && time < 5 * SECOND, "{state:?} after {time:?}");
    }
}

/// F6. More peers die, or take nothing, than there are initiators.
fn peers_that_are_dead_or_take_nothing_hold_up_no_other_and_initiators_recover() {
    let setup = Setup::simulated().queues(|queues| queues.recv_depth(4));
    let (mut pair, mut dead, mut deaf) = (setup.pair(), setup.node(), setup.node());
    let mut links = |other: &mut Worker| -> [Endpoint; 12] {
        [(); _].map(|()| setup.link(&mut pair.a, other).0)
    };
    let (to_dead, to_deaf) = (links(&mut dead), links(&mut deaf));
    dead.card.inject(Fault::Blackhole);
    for endpoint in to_deaf.into_iter().chain(to_dead) {
        (0..5).for_each(|_| pair.a.send(endpoint, 1, b"lost").unwrap());
    }
    let memory = pair.b.context().expose(8, Access::LOCAL.remote_write()).unwrap();
    for tag in 0..3 {
        let (_sent, mut request) = (pair.send(tag, LARGE), pair.b.recv(tag, Buffer::new(LARGE)));
        pair.a.put(pair.to_b, &memory.key(), 0, &tag.to_ne_bytes()).unwrap();
        let (got, time) = setup.pass(|| (pair.step(), pair.b.test(&mut request)));
        assert_message(&got.unwrap(), tag, LARGE);
        assert!(time < SECOND / 2, "{time:?}");
    }
    for endpoint in to_dead {
        assert_eq!(
            setup.pass(|| (pair.step(), pair.a.state(endpoint).err())).0.kind(),
            ErrorKind::Unreachable
        );
    }
    // Nothing that was held up is lost, and the initiators that failed carry it too.
    for _ in 0..5 * to_deaf.len() {
        setup.pass(|| (pair.step() | deaf.progress(), deaf.probe(1).map(drop)));
    }
    assert!(pair.a.card.live(Kind::Qp) <= 50);
}

/// F12. A subnet manager that sets the port up again may move its keys, as a host may its GIDs.
fn queues_whose_address_has_moved_are_replaced() {
    let setup = Setup::stepped().profile(bellpull_tests::bench::profile("connectx-6", &[]));
    let mut pair = setup.context(|context| context.peer_timeout(SECOND / 2)).pair();
    pair.a.card.set_cable(false);
    pair.send_copy(1, 8);
    assert_eq!(pair.flush().unwrap_err().kind(), ErrorKind::Unreachable);
    pair.a
        .card
        .model
        .with_device(|card| (card.set_partition_keys(&[0x0001, 0xffff]), card.set_cable(true)));
    (pair.to_b, pair.to_a) = link(&mut pair.a, &mut pair.b);
    pair.send_copy(2, LARGE);
    pair.expect(2, LARGE);
}

conformance! {
    a_killed_peer_fails_a_request_that_waits_on_it_within_10_s: [rc, dc, ud],
    a_side_that_only_receives_hears_of_a_watched_peers_death_and_probes_no_other: [rc, dc, ud],
    a_watched_peers_close_is_reported_too,
    a_close_returns_within_5_s_with_a_silent_peer_and_a_full_window,
    a_peer_that_computes_for_minutes_with_its_receives_used_up_is_not_taken_for_dead: [rc, dc, shm, tcp],
    our_own_absence_condemns_no_peer,
    a_worker_that_makes_no_call_is_alive_until_it_is_dropped: [rc, dc, ud],
    a_peer_that_gave_up_during_a_partition_is_found_out_and_no_close_says_that_all_arrived: [rc, dc, ud],
    peers_that_are_dead_or_take_nothing_hold_up_no_other_and_initiators_recover: [rc, dc],
    queues_whose_address_has_moved_are_replaced: [rc, dc, ud],
}
