//! What goes wrong on DC, whom it harms, and how an initiator recovers.

use std::time::Duration;

use bellpull::ErrorKind;
use bellpull::raw::{Completion, Device, Post, Remote};
use bellpull_tests::bench::{Bench, assert_says, profile, roce};

use crate::dc_rig::{KEY, Node, TARGET, nodes, nodes_of};
use crate::rig::{End, connect, fill_ring, ids};

/// Fails unless `a` can send to `b`.
#[track_caller]
fn assert_reaches(a: &mut Node, b: &mut Node) {
    let to = a.way_to(b);
    b.recv(&[(200_001, 5)], 77).unwrap();
    a.dci.send_inline(b"again", &to, Post::signalled(78)).unwrap();
    a.done(78);
    b.done(77);
    b.take(200_001, b"again");
}

fn kinds(completions: &[Completion]) -> Vec<Option<ErrorKind>> {
    completions.iter().map(|done| done.result().err().map(|error| error.kind())).collect()
}

/// Has `b` take the first packets of a long send into receive 5, and cuts `a` off. The MTU
/// must be small enough that one window does not hold it all.
fn start_and_stall(a: &mut Node, b: &mut Node) {
    let to = a.way_to(b);
    b.recv(&[(0, 200_000)], 5).unwrap();
    a.send(&[(0, 200_000)], &to, Post::signalled(1)).unwrap();
    a.card.model.turn();
    a.card.model.inject("blackhole".parse().unwrap());
    b.card.model.turn();
    assert!(b.connections() == 1 && b.cq.poll().unwrap().is_none());
}

#[test]
fn a_wrong_key_fails_the_initiator_and_touches_nothing() {
    for wrong in [KEY ^ 1, KEY ^ 1 << 63, KEY.swap_bytes()] {
        let [mut a, mut b] = nodes();
        let to = a.dci.destination(&b.dct.address(), wrong).unwrap();
        a.fill((0, 9000), 1);
        a.write(&[(0, 9000)], b.at(0), &to, Post::signalled(1)).unwrap();
        assert_says(&a.next().result().unwrap_err(), "remote invalid request");
        assert_eq!((b.bytes((0, 9000)), b.connections()), (vec![0; 9000], 0));
        a.dci.reset().unwrap();
        assert_reaches(&mut a, &mut b);
    }
}

#[test]
fn a_request_that_breaks_the_rights_fails_only_its_initiator() {
    let [mut a, mut b, mut c] = nodes();
    let (to, stale) = (a.way_to(&b), Remote { key: b.at(0).key ^ 1, ..b.at(0) });
    a.dci.write_inline(b"ok", b.at(1), &to, Post::signalled(1)).unwrap();
    a.dci.write_inline(b"no", stale, &to, Post::signalled(2)).unwrap();
    a.dci.write_inline(b"no", b.at(1), &to, Post::unsignalled(3)).unwrap();
    let done = a.drain();
    assert_eq!(kinds(&done), [None, Some(ErrorKind::Device), Some(ErrorKind::Cancelled)]);
    assert_says(&done[1].result().unwrap_err(), "remote access error");
    b.take(1, b"ok");
    assert_eq!((b.drain().len(), b.device.poll_event()), (0, None));
    assert_reaches(&mut c, &mut b);
    a.dci.reset().unwrap();
    assert_reaches(&mut a, &mut b);
}

#[test]
fn a_message_too_long_for_its_receive_fails_that_receive_and_not_the_target() {
    let [mut a, mut b] = nodes();
    let to = a.way_to(&b);
    b.recv(&[(0, 4)], 1).unwrap();
    a.dci.send_inline(b"too long", &to, Post::signalled(2)).unwrap();
    assert_says(&a.next().result().unwrap_err(), "remote invalid request");
    assert_says(&b.next().result().unwrap_err(), "local length error");
    a.dci.reset().unwrap();
    assert_reaches(&mut a, &mut b);
}

/// F6.
#[test]
fn an_initiator_serves_the_living_again_after_a_dead_peer() {
    let [mut a, mut b, c] = nodes();
    let (living, dead) = (a.way_to(&b), a.way_to(&c));
    c.card.model.with_device(|card| card.set_cable(false));
    a.dci.write_inline(b"1", b.at(1), &living, Post::signalled(1)).unwrap();
    a.dci.write_inline(b"2", c.at(1), &dead, Post::signalled(2)).unwrap();
    a.dci.write_inline(b"3", b.at(1), &living, Post::signalled(3)).unwrap();
    let done = [a.next(), a.next(), a.next()];
    assert_eq!(ids(&done), [1, 2, 3]);
    assert_eq!(kinds(&done), [None, Some(ErrorKind::Unreachable), Some(ErrorKind::Cancelled)]);
    b.take(1, b"1");
    a.dci.reset().unwrap();
    assert_reaches(&mut a, &mut b);
}

#[test]
fn a_shorter_wait_for_acknowledgements_finds_a_dead_peer_sooner() {
    let bench = Bench::stepped();
    let [mut a, b] = [(); 2].map(|()| Node::new(&bench, &roce(&[]), &Device::builder()));
    let (to, nowhere) = (a.way_to(&b), b.at(0));
    drop(b);
    let took = [None, Some(10)].map(|ack_timeout| {
        let (mut dci, start) =
            (a.cq.dc_initiator().ack_timeout(ack_timeout).build().unwrap(), bench.fabric.now());
        dci.write_inline(&[], nowhere, &to, Post::signalled(1)).unwrap();
        assert_eq!(kinds(&[a.next()]), [Some(ErrorKind::Unreachable)]);
        bench.fabric.now() - start
    });
    assert_eq!(took[0], took[1] * 32);
}

#[test]
fn a_reset_discards_its_own_completions_and_keeps_the_others_in_order() {
    for cqe_size in [64, 128] {
        let settings = Device::builder().send_depth(16).recv_depth(16).cq_depth(64);
        let [mut a, mut b] = nodes_of(&roce(&[]), &settings.cqe_size(cqe_size));
        connect(&mut a.end.qp, &mut b.end.qp);
        let to = a.way_to(&b);
        // The entries move past the ring's end, with their payloads, in one round or another.
        for round in 0..40 {
            let bytes = b.fill((0, cqe_size as usize / 2), round);
            for n in 0..3 {
                a.dci.write_inline(b"x", b.at(99), &to, Post::signalled(100)).unwrap();
                a.settle();
                a.end
                    .read(&[(1 + n * 100, bytes.len())], b.at(0), Post::signalled(n as u64))
                    .unwrap();
                a.settle();
            }
            a.dci.write_inline(b"x", b.at(99), &to, Post::signalled(100)).unwrap();
            a.settle();
            a.dci.reset().unwrap();
            assert_eq!((a.cq.unread(), a.dci.free(), a.dci.is_idle()), (3, 16, true));
            assert_eq!(ids(&a.drain()), [0, 1, 2]);
            (0..3).for_each(|n| a.take(1 + n * 100, &bytes));
        }
    }
}

#[test]
fn resets_with_no_poll_between_them_cannot_overrun_the_completion_queue() {
    let settings = Device::builder().send_depth(16).recv_depth(16).cq_depth(64);
    let [mut a, mut b] = nodes_of(&profile("connectx-6", &[]), &settings);
    let to = a.way_to(&b);
    for _ in 0..20 {
        assert_eq!(fill_ring(|n| a.dci.write_inline(b"x", b.at(0), &to, Post::signalled(n))), 16);
        a.settle();
        a.dci.reset().unwrap();
    }
    assert_reaches(&mut a, &mut b);
}

#[test]
fn after_a_reset_the_card_leaves_the_memory_of_a_read_alone() {
    let [mut a, mut b] = nodes();
    let to = a.way_to(&b);
    b.fill((0, 100_000), 1);
    a.read(&[(0, 100_000)], b.at(0), &to, Post::signalled(1)).unwrap();
    a.card.model.turn();
    b.card.model.turn();
    a.dci.write_inline(b"held", b.at(150_000), &to, Post::signalled(2).more()).unwrap();
    a.dci.reset().unwrap();
    a.clear((0, 100_000));
    a.dci.ring();
    assert_reaches(&mut a, &mut b);
    assert_eq!((a.drain().len(), a.bytes((0, 100_000))), (0, vec![0; 100_000]));
    assert_eq!(b.bytes((150_000, 4)), [0; 4]);
}

#[test]
fn a_receive_that_its_sender_abandons_comes_back_and_the_target_goes_on() {
    for sender_returns in [true, false] {
        let bench = Bench::stepped();
        let [mut a, mut b, mut c] =
            [(); 3].map(|()| Node::new(&bench, &roce(&[]), &Device::builder().mtu(1024)));
        start_and_stall(&mut a, &mut b);
        // Others are served meanwhile.
        assert_reaches(&mut c, &mut b);
        a.dci.reset().unwrap();
        if sender_returns {
            a.card.model.clear_faults();
            let to = a.way_to(&b);
            a.dci.write_inline(&[], b.at(0), &to, Post::signalled(2)).unwrap();
            a.done(2);
        } else {
            bench.fabric.advance(Duration::from_secs(61));
        }
        let given_up = b.next();
        assert_eq!((given_up.id(), given_up.label(), given_up.is_abandoned()), (5, TARGET, true));
        assert_eq!(b.srq.free(), b.srq.capacity());
        assert_reaches(&mut c, &mut b);
    }
}

#[test]
fn a_destroyed_target_gives_back_the_receive_that_it_was_filling() {
    let [mut a, mut b] = nodes_of(&roce(&[]), &Device::builder().mtu(1024));
    start_and_stall(&mut a, &mut b);
    let Node { dct, mut end, dci } = b;
    dct.destroy().unwrap();
    let back = end.next();
    assert_eq!((back.id(), back.label(), back.is_ok()), (5, Completion::NO_LABEL, false));
    a.card.model.clear_faults();
    assert_eq!(kinds(&[a.next()]), [Some(ErrorKind::Unreachable)]);
    drop(dci);
}

#[test]
fn a_card_without_dc_says_so() {
    let end = End::new(&Bench::stepped(), &roce(&[("dct", 0)]), &Device::builder());
    assert_eq!(end.device.dc_version(), None);
    let refusals = [
        end.device.check_dc().unwrap_err(),
        end.cq.dc_initiator().build().unwrap_err(),
        end.cq.dc_target(&end.srq, KEY).build().unwrap_err(),
    ];
    for refusal in refusals {
        assert_eq!(refusal.kind(), ErrorKind::Unsupported);
        assert_says(&refusal, "does not advertise DC");
    }
}

/// C1.
#[test]
fn a_refused_end_is_tried_again_plainly_and_then_reported_with_its_command() {
    let mut end = End::new(&Bench::stepped(), &roce(&[]), &Device::builder().cqe_size(128));
    end.card.is_sabotaged = true;
    let live = end.card.model.live_objects();
    for command in ["CREATE_DCT", "CREATE_QP", "INIT2RTR_QP"] {
        end.card.model.inject(format!("refuse={command}").parse().unwrap());
        let before = end.card.model.statistics().commands_refused;
        let refusal = match command {
            "CREATE_DCT" => end.cq.dc_target(&end.srq, KEY).build().unwrap_err(),
            _ => end.cq.dc_initiator().build().unwrap_err(),
        };
        assert_says(
            &refusal,
            &format!("{command} refused: bad parameter (status 0x3, syndrome 0x"),
        );
        assert_eq!(end.card.model.statistics().commands_refused - before, 2);
        assert_eq!(end.card.model.live_objects(), live);
        end.card.model.clear_faults();
    }
}

#[test]
fn an_initiator_whose_reset_failed_refuses_to_post_until_one_succeeds() {
    let [mut a, mut b] = nodes();
    a.card.is_sabotaged = true;
    let to = a.way_to(&b);
    for command in ["to_rst_qp", "rst2init_qp", "rtr2rts_qp"] {
        a.card.model.inject(format!("refuse={command}").parse().unwrap());
        assert_eq!(a.dci.reset().unwrap_err().kind(), ErrorKind::Refused);
        assert!(!a.dci.send_small([0; 20], b"x", &to, Post::signalled(0)));
        assert!(a.dci.send_inline(b"x", &to, Post::signalled(0)).is_err());
        a.card.model.clear_faults();
        a.dci.reset().unwrap();
        assert_reaches(&mut a, &mut b);
    }
}

#[test]
fn a_completion_queue_takes_no_more_ends_than_it_has_room_for() {
    let settings = Device::builder().send_depth(16).recv_depth(16).cq_depth(64);
    let [a] = nodes_of(&roce(&[]), &settings);
    let other = a.device.srq().unwrap();
    assert!(a.cq.has_room(Some(&a.srq), true) && !a.cq.has_room(Some(&other), true));
    let _last = a.cq.dc_initiator().build().unwrap();
    assert!(a.cq.has_room(Some(&a.srq), false) && !a.cq.has_room(None, true));
    assert_eq!(a.cq.dc_initiator().build().unwrap_err().kind(), ErrorKind::Exhausted);
    assert_eq!(a.cq.dc_target(&other, KEY).build().unwrap_err().kind(), ErrorKind::Exhausted);
}
