//! Setting connections up, and what can go wrong with that.

use std::io::Write;
use std::net::TcpListener;

use bellpull::{Buffer, Context, ContextBuilder, ErrorKind, Match, State, Transport};
use bellpull_model::{Fault, Kind};
use bellpull_tests::bench::{assert_says, pattern, profile};

use crate::rig::{
    BRIEF, KINDS, LARGE, PATIENCE, Setup, assert_error, assert_message, every_pair, failed_buffer,
    link, until,
};

use crate::suite::transport;

fn messages_sent_while_connecting_wait_their_turn_and_need_no_accept() {
    for mut pair in every_pair() {
        let listener = pair.b.listen("127.0.0.1:0").unwrap();
        pair.to_b = pair.a.start_connect(listener.local_addr()).unwrap();
        assert_eq!(pair.a.state(pair.to_b), Ok(State::Connecting));
        assert_error(pair.a.try_send(pair.to_b, 9, b"x"), ErrorKind::WouldBlock, "no room");
        let receives = KINDS.map(|_| pair.b.recv(Match::any(), Buffer::new(LARGE)));
        KINDS.into_iter().for_each(|len| pair.send_copy(1, len));
        pair.close().unwrap();
        let peer = pair.b.accept(&listener, PATIENCE).unwrap();
        for (receive, len) in receives.into_iter().zip(KINDS) {
            let got = pair.wait_b(receive).unwrap();
            assert_message(&got, 1, len);
            assert_eq!(got.peer(), peer);
        }
    }
}

fn three_hundred_peers_start_at_once_on_a_lossy_wire_and_take_several_cqs() {
    const PEERS: u64 = 300;
    let mut pair = Setup::stepped().pair();
    pair.a.card.inject("drop=0.02".parse().unwrap());
    let listener = pair.b.listen("127.0.0.1:0").unwrap();
    let len = |n: u64| KINDS[n as usize % 4];
    let endpoints = Vec::from_iter((0..PEERS).map(|n| {
        let endpoint = pair.a.start_connect(listener.local_addr()).unwrap();
        pair.a.send(endpoint, n, &pattern(n as usize, len(n))).unwrap();
        endpoint
    }));
    for n in 0..PEERS {
        let request = pair.b.recv(n, Buffer::new(LARGE));
        let got = pair.wait_b(request).unwrap();
        pair.b.send(got.peer(), n, got.bytes()).unwrap();
    }
    for (n, endpoint) in (0..).zip(endpoints) {
        let request = pair.a.recv(Match::any().source(endpoint), Buffer::new(LARGE));
        assert_message(&pair.wait_a(request).unwrap(), n, len(n));
    }
    assert_eq!(std::iter::from_fn(|| pair.b.try_accept(&listener).unwrap()).count() as u64, PEERS);
    let cqs = pair.b.card.live(Kind::Cq);
    assert!(if transport() == Transport::Rc { 2..=5 } else { 1..=2 }.contains(&cqs), "{cqs}");
    pair.settle();
}

#[test]
fn a_port_in_use_is_named_and_is_free_again_once_its_listener_is_dropped() {
    let mut node = Setup::threaded().node();
    let listener = node.listen("127.0.0.1:0").unwrap();
    let address = listener.local_addr();
    assert_error(node.listen(address), ErrorKind::Io, &format!("listening on {address}"));
    assert_error(node.listen(address), ErrorKind::Io, "Another program has the port");
    assert_error(node.accept(&listener, BRIEF / 10), ErrorKind::TimedOut, "no one connected");
    drop(listener);
    // A process that another test is starting holds a copy of the socket for a moment.
    drop(until(|| node.listen(address).ok()));
}

#[test]
fn a_damaged_address_is_named() {
    let mut node = Setup::stepped().node();
    for address in ["", "127.0.0.1", "127.0.0.1:99999", "127.0.0.1:port", "[::1]"] {
        assert_error(node.connect(address), ErrorKind::InvalidInput, "not HOST:PORT");
        assert_error(node.listen(address), ErrorKind::InvalidInput, "not HOST:PORT");
    }
    assert_error(
        node.connect(&[][..] as &[std::net::SocketAddr]),
        ErrorKind::InvalidInput,
        "empty",
    );
}

#[test]
fn an_address_where_nothing_listens_is_named_and_the_next_one_is_tried() {
    for setup in [Setup::stepped(), Setup::threaded()] {
        let mut node = setup.context(|context| context.max_endpoints(2)).node();
        // The client's end of a connection keeps a port that is ours and takes no calls.
        let other = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = std::net::TcpStream::connect(other.local_addr().unwrap()).unwrap();
        let deaf = client.local_addr().unwrap();
        for _ in 0..3 {
            assert_error(node.connect(deaf), ErrorKind::Refused, &format!("connecting to {deaf}"));
        }
        let listener = node.listen("127.0.0.1:0").unwrap();
        node.connect(&[deaf, listener.local_addr()][..]).unwrap();
    }
}

/// F1.
#[test]
fn a_listener_that_never_answers_times_out_and_ends_the_waiting_sends() {
    for setup in [Setup::stepped(), Setup::threaded()] {
        let mut node = setup.context(|context| context.connect_timeout(BRIEF)).node();
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = silent.local_addr().unwrap();
        assert_error(node.connect(address), ErrorKind::TimedOut, "never answered over TCP");

        // With no call that waits, the deadline must come by itself.
        let endpoint = node.start_connect(address).unwrap();
        let mut sent = node.send_buffer(endpoint, 1, Buffer::new(8));
        failed_buffer(until(|| (node.progress(), node.test(&mut sent)).1), ErrorKind::TimedOut);
        assert_error(node.close(endpoint), ErrorKind::TimedOut, &address.to_string());
        assert_eq!(node.card.live(Kind::Qp), 0);
    }
}

/// F1.
fn a_fabric_that_carries_nothing_is_named_with_both_addresses() {
    let setup = Setup::stepped();
    let mut pair = setup.pair();
    pair.a = setup.context(|context| context.connect_timeout(10 * BRIEF)).node();
    pair.a.card.inject(Fault::Blackhole);
    let listener = pair.b.listen("127.0.0.1:0").unwrap();
    let endpoint = pair.a.start_connect(listener.local_addr()).unwrap();
    let error = pair.until(|pair| pair.a.state(endpoint).err());
    assert_says(
        &error,
        &format!("answered over TCP, but never over {}", transport().to_string().to_uppercase()),
    );
    for node in [&pair.a, &pair.b] {
        assert_says(&error, &node.card.address());
    }
    assert_eq!(pair.b.try_accept(&listener), Ok(None));
}

#[test]
fn a_server_that_is_not_bellpull_is_named_and_its_words_stay_text() {
    let refusal = b"bellpull\x01\0\0\0\x06\0\x1b[2Jno";
    let cases: [(&[u8], _, _); 4] = [
        (b"SSH-2.0-\x1b", ErrorKind::Protocol, "is not bellpull: it began with \"SSH-2.0-\""),
        (b"", ErrorKind::Refused, "hung up"),
        (&refusal[..16], ErrorKind::Refused, "hung up"),
        (refusal, ErrorKind::Refused, "the peer refused: \\u{1b}[2Jno"),
    ];
    let mut node = Setup::stepped().node();
    for (answer, kind, words) in cases {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = node.start_connect(server.local_addr().unwrap()).unwrap();
        let mut stream = server.accept().unwrap().0;
        stream.write_all(answer).and_then(|()| stream.shutdown(std::net::Shutdown::Write)).unwrap();
        assert_error(node.close(endpoint), kind, words);
    }
}

fn peers_on_different_link_layers_are_told_so() {
    let setup = Setup::stepped();
    let [mut a, mut b] = ["connectx-6-dx", "connectx-6"]
        .map(|name| setup.clone().profile(profile(name, &[])).node());
    let listener = b.listen("127.0.0.1:0").unwrap();
    let endpoint = a.start_connect(listener.local_addr()).unwrap();
    let error = until(|| (a.progress(), b.progress(), a.state(endpoint).err()).2);
    assert_says(&error, " on InfiniBand");
    assert_says(&error, " reach 10.66.0.1 on RoCE v2");
}

fn the_limit_on_endpoints_holds_on_both_sides_until_one_is_closed() {
    let setup = Setup::stepped().context(|context| context.max_endpoints(1));
    let (mut pair, mut c) = (setup.pair(), setup.node());
    let listener = pair.b.listen("127.0.0.1:0").unwrap();
    assert_error(
        pair.a.connect(listener.local_addr()),
        ErrorKind::Exhausted,
        "limit of 1 endpoints",
    );
    let endpoint = c.start_connect(listener.local_addr()).unwrap();
    until(|| (c.progress(), pair.step(), c.state(endpoint).err()).2);
    assert_error(
        c.close(endpoint),
        ErrorKind::Refused,
        "the peer refused: the worker has its limit",
    );
    pair.close().unwrap();
    pair.until(|pair| (pair.b.state(pair.to_a) == Ok(State::Closed)).then_some(()));
    pair.b.close(pair.to_a).unwrap();
    pair.settle();
    link(&mut c, &mut pair.b);
}

#[test]
fn bad_settings_and_device_names_are_named() {
    use ErrorKind::{InvalidInput, NotFound};
    type Change = fn(ContextBuilder) -> ContextBuilder;
    let cases: [(Change, _, _); 12] = [
        (|c| c.transports([]), InvalidInput, "transports is empty"),
        (|c| c.secret("short"), InvalidInput, "16 to 4,096 bytes, not 5"),
        (|c| c.secret([1; 4097]), InvalidInput, "not 4097"),
        (|c| c.peer_timeout(BRIEF / 2), InvalidInput, "at least 100 ms"),
        (|c| c.receive_window((32 << 10) - 1), InvalidInput, "not 32767 bytes"),
        (|c| c.receive_window(usize::MAX), InvalidInput, "to 1 TiB"),
        (|c| c.max_endpoints(0), InvalidInput, "max_endpoints is from 1"),
        (|c| c.max_endpoints((1 << 24) + 1), InvalidInput, "not 16777217"),
        (|c| c.helper_cpu(1 << 20), InvalidInput, "CPU 1048576"),
        (|c| c.fault("drop=2"), InvalidInput, "bad fault \"drop=2\""),
        (|c| c.device("model:connectx-60"), NotFound, "no profile \"connectx-60\""),
        (|c| c.device("mlx5_0").fault("blackhole"), InvalidInput, "model:PROFILE"),
    ];
    for (change, kind, words) in cases {
        assert_error(change(Context::builder().device("model:connectx-6-dx")).open(), kind, words);
    }
}

fn the_most_extreme_settings_work() {
    let forever = std::time::Duration::MAX;
    for (window, backlog) in [(32 << 10, 0), (32 << 10, 3), (1 << 40, usize::MAX)] {
        let setup = Setup::stepped().context(|context| {
            let context =
                context.connect_timeout(forever).close_timeout(forever).send_timeout(forever);
            let context =
                context.peer_timeout(forever).spin_time(forever).expected_peers(usize::MAX);
            context.receive_window(window).send_backlog(backlog)
        });
        let mut pair = setup.pair();
        for len in KINDS {
            pair.send_copy(1, len);
            pair.expect(1, len);
            pair.flush().unwrap();
        }
        pair.close().unwrap();
    }
}

conformance! {
    messages_sent_while_connecting_wait_their_turn_and_need_no_accept,
    three_hundred_peers_start_at_once_on_a_lossy_wire_and_take_several_cqs,
    a_fabric_that_carries_nothing_is_named_with_both_addresses: [rc, dc, ud],
    peers_on_different_link_layers_are_told_so: [rc, dc, ud],
    the_limit_on_endpoints_holds_on_both_sides_until_one_is_closed,
    the_most_extreme_settings_work,
}
