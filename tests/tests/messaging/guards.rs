//! Who may connect, and what callers that may not can cost.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use bellpull::raw::{Device, Post, QpAddress};
use bellpull::{Address, ErrorKind, Match, State, Transport};
use bellpull_model::{Fault, Kind};

use crate::heap;
use crate::rig::{Node, PATIENCE, Pair, Setup, assert_error, beside, link, until};
use crate::suite::transport;

const SECRET: &str = "correct horse battery staple";

fn node(setup: &Setup, secret: Option<&str>) -> Node {
    setup
        .clone()
        .context(|context| secret.iter().fold(context, |context, it| context.secret(it)))
        .node()
}

fn only_a_context_with_the_same_secret_may_connect() {
    let setup = Setup::stepped();
    let cases = [
        (Some("incorrect horse battery staple"), Some(SECRET), "secrets differ"),
        (None, Some(SECRET), "only one side has a secret"),
        (Some(SECRET), None, "only one side has a secret"),
    ];
    for (ours, theirs, words) in cases {
        let (mut a, mut b) = (node(&setup, ours), node(&setup, theirs));
        let (listener, address) = (b.listen("127.0.0.1:0").unwrap(), b.address());
        beside(&mut b, || {
            assert_error(a.connect(listener.local_addr()), ErrorKind::Refused, words);
            address.iter().for_each(|address| {
                assert_error(a.connect_direct(address), ErrorKind::Refused, words)
            });
        });
        assert_eq!(
            (b.links(), address.is_ok()),
            (0, matches!(transport(), Transport::Dc | Transport::Ud))
        );
    }
    let mut pair = Pair::join(node(&setup, Some(SECRET)), node(&setup, Some(SECRET)));
    pair.arrive();
    if let Ok(address) = pair.b.address() {
        beside(&mut pair.b, || pair.a.connect_direct(&address).unwrap());
    }
    beside(&mut pair.b, || drop(pair.a.worker));
}

/// Passes bytes on without waiting, and keeps them.
fn relay(from: &mut TcpStream, to: &mut TcpStream, seen: &mut Vec<u8>) {
    let start = seen.len();
    let _ = from.read_to_end(seen);
    to.write_all(&seen[start..]).unwrap();
}

#[test]
fn the_secret_never_travels_and_a_recorded_call_cannot_be_replayed() {
    let setup = Setup::stepped();
    let (mut a, mut b) = (node(&setup, Some(SECRET)), node(&setup, Some(SECRET)));
    let (listener, tap) =
        (b.listen("127.0.0.1:0").unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let to_b = a.start_connect(tap.local_addr().unwrap()).unwrap();
    let (mut near, mut far) =
        (tap.accept().unwrap().0, TcpStream::connect(listener.local_addr()).unwrap());
    [&near, &far].iter().for_each(|stream| stream.set_nonblocking(true).unwrap());
    let (mut said, mut answered) = (Vec::new(), Vec::new());
    until(|| {
        relay(&mut near, &mut far, &mut said);
        relay(&mut far, &mut near, &mut answered);
        (a.progress(), b.progress(), (a.state(to_b).unwrap() == State::Open).then_some(())).2
    });
    assert!(![&said[..], &answered].concat().windows(5).any(|part| part == b"horse"));

    let mut replay = TcpStream::connect(listener.local_addr()).unwrap();
    replay.write_all(&said).unwrap();
    let mut answer = Vec::new();
    beside(&mut b, || replay.read_to_end(&mut answer).unwrap());
    assert!(answer.ends_with(b"secrets differ") && b.links() == 1);
}

#[test]
fn a_listener_takes_calls_only_on_the_address_that_it_was_given() {
    let mut node = Setup::stepped().node();
    let listener = node.listen("127.0.0.2:0").unwrap();
    let port = listener.local_addr().port();
    assert!(
        TcpStream::connect(("127.0.0.3", port)).is_err()
            && TcpStream::connect(("127.0.0.2", port)).is_ok()
    );
}

fn no_socket_is_left_once_a_connection_is_open() {
    let mut pair = Setup::stepped().pair();
    let listener = pair.b.listen("127.0.0.1:0").unwrap();
    pair.to_b = pair.a.start_connect(listener.local_addr()).unwrap();
    pair.arrive();
    // The kernel's table has the state in its fourth column: 0A listens, and 06 belongs to no one.
    let port = format!("0100007F:{:04X} ", listener.local_addr().port());
    until(|| {
        let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
        let states = table
            .lines()
            .filter(|line| line.contains(&port))
            .map(|line| line.split_whitespace().nth(3));
        states.filter(|&state| state != Some("06")).eq([Some("0A")]).then_some(())
    });
}

#[test]
fn callers_that_say_nothing_cost_bounded_memory_and_do_not_keep_a_real_one_out() {
    let mut pair = Setup::stepped().pair();
    let (listener, before) = (pair.b.listen("127.0.0.1:0").unwrap(), heap::bytes());
    let idlers =
        Vec::from_iter((0..300).map(|_| TcpStream::connect(listener.local_addr()).unwrap()));
    let to_b = pair.a.start_connect(listener.local_addr()).unwrap();
    let start = std::time::Instant::now();
    pair.until(|pair| (pair.a.state(to_b).unwrap() == State::Open).then_some(()));
    // They would have had until the connect time-out.
    assert!(start.elapsed() < PATIENCE / 2 && heap::bytes() - before < 512 << 10);
    drop(idlers);
}

fn calls_that_are_never_finished_are_limited_and_end_at_the_deadline() {
    let setup = Setup::simulated();
    let (a, mut b) =
        (setup.node(), setup.clone().context(|c| c.connect_timeout(Duration::from_secs(5))).node());
    let address = b.address().unwrap();
    // A's workers never poll what B answers.

    let mut workers = Vec::from_iter((0..20).map(|_| a.context().worker().unwrap()));
    for worker in &mut workers {
        for _ in 0..60 {
            worker.start_connect_direct(&address).unwrap();
            (0..3).for_each(|_| _ = b.progress());
        }
    }
    assert_eq!(b.links(), 1024);
    a.card.inject(Fault::Blackhole);
    let (_, time) = setup.pass(|| (b.progress(), (b.links() == 0).then_some(())));
    assert!(time < Duration::from_secs(6) && b.try_accept_direct() == Ok(None));
    drop(workers);
}

fn a_call_with_the_wrong_pass_is_not_even_answered() {
    let setup = Setup::simulated();
    let (mut a, mut b) = (setup.node(), setup.node());
    let mut bytes = b.address().unwrap().to_bytes();
    bytes[14] ^= 1;
    let to_b = a.start_connect_direct(&Address::from_bytes(&bytes).unwrap()).unwrap();
    let (error, _) = setup
        .pass(|| (assert_eq!(b.links(), 0), (a.progress() | b.progress(), a.state(to_b).err())).1);
    assert_eq!(error.kind(), ErrorKind::TimedOut);
}

/// The payloads of the datagrams in a capture of RoCE v2 over IPv4.
fn datagrams(path: &std::path::Path) -> Vec<Vec<u8>> {
    const HEADERS: usize = 14 + 20 + 8 + 12 + 8;
    let payload =
        |frame: Vec<u8>| frame[HEADERS..frame.len() - 4 - usize::from(frame[43] >> 4 & 3)].to_vec();
    bellpull_tests::bench::captured(path).into_iter().map(payload).collect()
}

#[test]
fn packets_of_an_earlier_connection_and_a_flood_of_junk_reach_no_one_and_cost_nothing() {
    let setup = Setup::stepped().context(|context| context.transports([Transport::Ud]));
    let (folder, mut b) = (tempfile::tempdir().unwrap(), setup.node());
    let path = folder.path().join("a.pcap");
    let model =
        bellpull_model::Model::builder(setup.profile.clone()).wire(&setup.bench.fabric).pcap(&path);
    let device = Device::builder().open_function(model.build().unwrap().function()).unwrap();
    let mut a = setup.context.open_on(device.clone()).unwrap().worker().unwrap();
    let (to_b, to_a) = link(&mut a, &mut b);
    (0..20).for_each(|_| a.send(to_b, 1, b"old").unwrap());
    beside(&mut b, || a.close(to_b).unwrap());
    b.close(to_a).unwrap();
    let old = datagrams(&path);
    assert!(old.iter().filter(|packet| packet.ends_with(b"old")).count() >= 20);
    until(|| (a.progress(), b.progress(), (b.links() == 0).then_some(())).2);

    // The new connection has the old one's slot, queue pairs and keys.
    let (to_b, to_a) = link(&mut a, &mut b);
    let bytes = b.address().unwrap().to_bytes();
    let (target, qkey) =
        (QpAddress::from_bytes(&bytes[25..64]).unwrap(), *bytes[64..].first_chunk().unwrap());
    let mut cq = device.cq().unwrap();
    let mut qp = cq.ud_qp(1).build().unwrap();
    let to = qp.destination(&target, u32::from_le_bytes(qkey)).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let junk = (0..3000).map(|n| {
        Vec::from_iter(
            (0..n % 200).map(|at| if at < 9 && n % 2 == 0 { at as u8 / 8 } else { random.u8(..) }),
        )
    });
    let (before, received) = (heap::bytes(), b.card.model.statistics().packets_received);
    for packet in old.iter().cloned().chain(junk) {
        qp.send_inline(&packet, &to, Post::signalled(0)).unwrap();
        until(|| (device.drive(), b.progress(), cq.poll().unwrap()).2);
    }
    (0..10).for_each(|_| _ = b.progress());
    assert!(
        b.card.model.statistics().packets_received - received > 3000
            && heap::bytes() - before < 64 << 10
    );
    assert!(
        b.probe(Match::any()).is_none()
            && b.state(to_a) == Ok(State::Open)
            && b.card.live(Kind::Qp) == 1
    );
    a.send(to_b, 2, b"new").unwrap();
    assert_eq!(until(|| (a.progress(), b.progress(), b.probe(Match::any())).2).tag(), 2);
    beside(&mut b, || drop(a));
}

conformance! {
    only_a_context_with_the_same_secret_may_connect,
    no_socket_is_left_once_a_connection_is_open: [rc, dc, ud, shm],
    calls_that_are_never_finished_are_limited_and_end_at_the_deadline: [ud],
    a_call_with_the_wrong_pass_is_not_even_answered: [dc, ud],
}
