//! Completion events, and sleeping on a card that must be turned.

use std::sync::Barrier;
use std::time::{Duration, Instant};

use bellpull::ErrorKind;
use bellpull::raw::{Cq, Device, DeviceBuilder, Post};
use bellpull_driver::pci::{PciCard, Settings};
use bellpull_model::{Fabric, Fault, Model, Wire};
use bellpull_tests::bench::{Bench, assert_says, profile, roce};
use bellpull_tests::sleeping::{self, PATIENCE, Sleeper, is_readable};

use crate::rig::{connect, pair};

fn small() -> DeviceBuilder {
    Device::builder().send_depth(16).recv_depth(16).cq_depth(128)
}

fn open(wire: impl Into<Wire>) -> (Device, Model) {
    let model = Model::builder(roce(&[])).wire(wire).build().unwrap();
    let card = PciCard::open(model.function(), &Settings::default()).unwrap();
    (small().open_card(Box::new(card)).unwrap(), model)
}

/// Waits for a completion as a sleeping worker does, and fails if only the time limit ends a sleep.
fn sleep_for_completion(device: &Device, cq: &mut Cq) {
    let engine = device.engine().unwrap();
    loop {
        engine.turn();
        if let Some(completion) = cq.poll().unwrap() {
            return completion.result().unwrap();
        }
        if cq.arm().unwrap() {
            let limit = engine.next_turn();
            let both = [cq.descriptor().unwrap(), engine.descriptor()];
            assert!(is_readable(&both, limit.unwrap_or(PATIENCE)) || limit.is_some(), "lost");
            cq.clear_events();
        }
    }
}

#[test]
fn an_armed_queue_and_its_siblings_get_one_event_each_time() {
    for name in ["connectx-6-dx", "connectx-6", "connect-ib"] {
        let (device, _card) = Bench::stepped().open(&profile(name, &[]), &small()).unwrap();
        sleeping::one_event_for_each_arming(&device);
        sleeping::siblings_share_a_descriptor(&device);
    }
}

#[test]
fn a_completion_wakes_one_of_256_queues() {
    let (device, _card) = Bench::stepped().open(&roce(&[]), &small()).unwrap();
    assert_eq!(sleeping::largest_herd(&device, 256), 1);
}

#[test]
fn a_received_message_and_a_flush_both_wake() {
    let (mut a, mut b) = pair();
    let wakes = |cq: &Cq| is_readable(&[cq.descriptor().unwrap()], Duration::ZERO);
    b.recv(&[(0, 8)], 1).unwrap();
    assert!(b.cq.arm().unwrap());
    a.send(&[(0, 8)], Post::signalled(2)).unwrap();
    a.done(2);
    assert!(wakes(&b.cq) && !wakes(&a.cq));

    a.send(&[(0, 8)], Post::signalled(3)).unwrap();
    assert!(a.cq.arm().unwrap());
    a.qp.fail().unwrap();
    a.settle();
    assert!(wakes(&a.cq) && a.next().result().is_err());
}

#[test]
fn a_wait_sleeps_until_its_deadline_or_a_message_from_another_thread() {
    let (device, _model) = open(Wire::Udp);
    // One sender shares the card, and the other reaches it over the wire.
    let (other, _other_model) = open(Wire::Udp);
    sleeping::a_wait_ends_at_its_deadline_or_a_message(&device, &device);
    sleeping::a_wait_ends_at_its_deadline_or_a_message(&device, &other);
}

/// C5
#[test]
fn without_an_event_channel_the_reason_is_given_and_polling_works() {
    let (device, mut card) = Bench::stepped().open(&roce(&[]), &small()).unwrap();
    let check = |words| {
        let mut queue = Sleeper::new(&device);
        assert_says(&queue.cq.descriptor().unwrap_err(), words);
        assert_says(&queue.cq.arm().unwrap_err(), "Polling works");
        queue.cq.clear_events();
        let waited = queue.cq.wait(Duration::from_millis(2));
        assert_eq!(waited.unwrap_err().kind(), ErrorKind::TimedOut);
        queue.complete();
        queue.take();
    };
    card.seen().refuses_events = true;
    check("the host has no event channel");
    (card.seen().refuses_events, card.is_sabotaged) = (false, true);
    card.model.inject("refuse=create_eq".parse().unwrap());
    check("CREATE_EQ");
    check("CREATE_EQ");
}

#[test]
fn no_event_queue_is_given_more_queues_than_it_has_room_for() {
    let (device, mut card) =
        Bench::stepped().open(&roce(&[("log_max_eq_sz", 8)]), &small()).unwrap();
    card.is_sabotaged = true;
    let mut queues: Vec<_> = (0..100).map(|_| Sleeper::new(&device)).collect();
    let siblings: Vec<_> = (0..100).map_while(|_| queues[0].cq.larger_sibling().ok()).collect();
    let error = queues[0].cq.larger_sibling().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Exhausted, "after {}: {error}", siblings.len());
    assert_says(&error, "at most 64 completion queues");
    queues.iter_mut().for_each(Sleeper::arm);
    queues.iter_mut().for_each(Sleeper::complete);
    queues.iter_mut().for_each(Sleeper::wake);
}

#[test]
fn the_engine_tells_of_doorbells_packets_and_timers() {
    for wire in [Wire::Udp, Fabric::new().into()] {
        let [(a, model), (b, _)] = [(); 2].map(|()| open(wire.clone()));
        let [ours, theirs] = [&a, &b].map(|device| device.engine().unwrap());
        let (mut cq, other) = (a.cq().unwrap(), b.cq().unwrap());
        let (mut qp, mut peer) = (cq.rc_qp().build().unwrap(), other.rc_qp().build().unwrap());
        connect(&mut qp, &mut peer);
        let memory = b.alloc(8, bellpull::raw::Access::LOCAL.remote_write()).unwrap();
        while ours.turn() | theirs.turn() {}
        assert_eq!((ours.next_turn(), theirs.next_turn()), (None, None));

        model.inject(Fault::Blackhole);
        qp.write_inline(b"ding", memory.remote(), Post::signalled(0)).unwrap();
        assert_eq!(ours.next_turn(), Some(Duration::ZERO), "a doorbell was rung");
        let start = Instant::now();
        while ours.turn() {}
        let wait = ours.next_turn().expect("the request has a timer");
        assert!(start.elapsed() + wait > Duration::from_millis(1));
        assert!(!is_readable(&[theirs.descriptor()], Duration::ZERO));

        model.clear_faults();
        std::thread::sleep(wait);
        assert!(ours.turn(), "the timer is due");
        while ours.turn() {}
        for _ in 0..2 {
            assert!(is_readable(&[theirs.descriptor()], PATIENCE), "the packet waits");
        }
        while theirs.turn() {}
        assert!(!is_readable(&[theirs.descriptor()], Duration::ZERO));
        sleep_for_completion(&a, &mut cq);
    }
}

#[test]
fn threads_that_sleep_on_one_card_lose_no_wake_up() {
    const THREADS: usize = 8;
    let (device, _model) = open(Wire::Udp);
    let (addresses, barrier) = (std::sync::Mutex::new(Vec::new()), Barrier::new(THREADS));
    let pass_a_token_round = || {
        let memory = device.alloc(64, bellpull::raw::Access::LOCAL).unwrap();
        let mut cq = device.cq().unwrap();
        let mut qp = cq.ud_qp(1).build().unwrap();
        // SAFETY: the region outlives the queue, and is never read.
        let post = |qp: &mut bellpull::raw::UdQp| unsafe {
            qp.post_recv(&[memory.sge(..).unwrap()], 0).unwrap();
        };
        post(&mut qp);
        addresses.lock().unwrap().push(qp.address());
        barrier.wait();
        let all = addresses.lock().unwrap().clone();
        let rank = all.iter().position(|address| address.qpn == qp.address().qpn).unwrap();
        let next = qp.destination(&all[(rank + 1) % THREADS], 1).unwrap();
        for _ in 0..500 {
            if rank == 0 {
                qp.send_inline(b"ding", &next, Post::unsignalled(0)).unwrap();
            }
            sleep_for_completion(&device, &mut cq);
            post(&mut qp);
            if rank != 0 {
                qp.send_inline(b"ding", &next, Post::unsignalled(0)).unwrap();
            }
        }
        while device.engine().unwrap().next_turn().is_some() {
            device.drive();
        }
    };
    std::thread::scope(|scope| (0..THREADS).for_each(|_| _ = scope.spawn(pass_a_token_round)));
}
