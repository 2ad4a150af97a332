//! Puts, gets and atomics, and the keys that allow them.

use bellpull::{Access, Buffer, ErrorKind, Exposed, RemoteKey, Request, State};
use bellpull_tests::bench::{assert_says, pattern, roce};

use crate::rig::{LARGE, Pair, Setup, assert_error, every_pair, failed_buffer, link};

const BYTES: Access = Access::LOCAL.remote_read().remote_write();
const ALL: Access = BYTES.remote_atomic();

/// Memory at B, and its key as A gets it.
fn expose(pair: &Pair, len: usize, access: Access) -> (Exposed, RemoteKey) {
    let memory = pair.b.context().expose(len, access).unwrap();
    let key = RemoteKey::from_bytes(&memory.key().to_bytes()).unwrap();
    (memory, key)
}

fn contents(memory: &Exposed) -> Vec<u8> {
    let mut bytes = vec![0; memory.len()];
    memory.read(0, &mut bytes).map(|()| bytes).unwrap()
}

fn puts_and_gets_of_every_size_move_exactly_their_bytes() {
    for mut pair in every_pair() {
        let sizes = [0, 1, 7, 8, 9, 172, 173, 236, 237, 4047, 4048, 4049, 8192, 8193, 100_000];
        for (n, len) in sizes.into_iter().enumerate() {
            let ((memory, key), offset) = (expose(&pair, len + 20, BYTES), n % 9);
            let expected =
                |seed| [vec![0; offset], pattern(seed, len), vec![0; 20 - offset]].concat();
            pair.a.put(pair.to_b, &key, offset as u64, &pattern(1, len)).unwrap();
            pair.flush().unwrap();
            assert!(contents(&memory) == expected(1), "{len} bytes");

            let put = pair.a.put_buffer(pair.to_b, &key, offset as u64, pattern(2, len).into());
            let get = pair.a.get(pair.to_b, &key, offset as u64, Buffer::new(len));
            assert!(pair.wait_a(get).unwrap().bytes() == pattern(2, len), "{len} bytes");
            assert_eq!(pair.wait_a(put).unwrap().into_buffer().len(), len);
            assert!(contents(&memory) == expected(2), "{len} bytes");
        }
        pair.close().unwrap();
    }
}

/// Q3.
fn a_put_or_get_of_more_requests_than_a_ring_holds_ends_once() {
    let setup = Setup::stepped().profile(roce(&[("log_max_msg", 13)]));
    let mut pair = setup.queues(|queues| queues.send_depth(16)).pair();
    let len = 100 * 8192 + 1;
    let (_memory, key) = expose(&pair, len, BYTES);
    let put = pair.a.put_buffer(pair.to_b, &key, 0, pattern(1, len).into());
    let get = pair.a.get(pair.to_b, &key, 0, Buffer::new(len));
    assert!(pair.wait_a(get).unwrap().bytes() == pair.wait_a(put).unwrap().bytes());
    pair.flush().unwrap();
}

fn atomics_from_several_connections_each_happen_once_on_a_lossy_wire() {
    let mut pair = Setup::stepped().with_atomics().pair();
    let (memory, key) = expose(&pair, 16, ALL);
    let endpoints = [pair.to_b, link(&mut pair.a, &mut pair.b).0];
    for fault in ["drop=0.03", "duplicate=0.1", "reorder=0.1"] {
        [&pair.a, &pair.b].iter().for_each(|node| node.card.inject(fault.parse().unwrap()));
    }
    let adds = Vec::from_iter(
        (0..200).map(|n| pair.a.fetch_add(endpoints[n % 2], &key, 8, 3, Buffer::new(9))),
    );
    let mut found = Vec::from_iter(adds.into_iter().map(|add| pair.wait_a(add).unwrap().value()));
    found.sort_unstable();
    assert!(found.into_iter().eq((0..600).step_by(3)));

    for (expected, new, old) in [(1, 5, 600), (600, u64::MAX - 1, 600), (600, 7, u64::MAX - 1)] {
        let swap = pair.a.compare_swap(pair.to_b, &key, 8, expected, new, Buffer::new(8));
        assert_eq!(pair.wait_a(swap).unwrap().value(), old);
    }
    assert_eq!([memory.load(0), memory.load(8)], [Ok(0), Ok(u64::MAX - 1)]);
}

/// The acknowledgements of what went before arrive amid the responses, late or twice.
fn gets_and_atomics_among_puts_and_messages_are_right_on_a_lossy_wire() {
    let mut pair = Setup::stepped().with_atomics().pair();
    let (memory, key) = expose(&pair, 16 + LARGE, ALL);
    memory.write(16, &pattern(1, LARGE)).unwrap();
    for fault in ["drop=0.03", "duplicate=0.1", "reorder=0.1"] {
        [&pair.a, &pair.b].iter().for_each(|node| node.card.inject(fault.parse().unwrap()));
    }
    for round in 0..100 {
        pair.send_copy(round, 8);
        let get = pair.a.get(pair.to_b, &key, 16, Buffer::new(LARGE));
        pair.a.put(pair.to_b, &key, 8, &round.to_ne_bytes()).unwrap();
        let add = pair.a.fetch_add(pair.to_b, &key, 0, 1, vec![0xff; 8].into());
        assert!(pair.wait_a(get).unwrap().bytes() == pattern(1, LARGE), "round {round}");
        assert_eq!(pair.wait_a(add).unwrap().value(), round);
        assert_eq!(memory.load(8), Ok(round));
        pair.expect(round, 8);
    }
}

fn a_put_is_there_before_the_message_that_follows_it() {
    for mut pair in every_pair() {
        let (memory, key) = expose(&pair, LARGE, BYTES);
        for (seed, len) in [(1, 8), (2, 5000), (3, LARGE)] {
            pair.a.put(pair.to_b, &key, 0, &pattern(seed, len)).unwrap();
            pair.arrive();
            assert!(contents(&memory)[..len] == pattern(seed, len));
        }
    }
}

fn a_fence_keeps_a_put_from_overtaking_a_get() {
    const LEN: usize = 1 << 20;
    for mut pair in every_pair() {
        let (memory, key) = expose(&pair, LEN, BYTES);
        memory.write(0, &pattern(1, LEN)).unwrap();
        let get = pair.a.get(pair.to_b, &key, 0, Buffer::new(LEN));
        (0..3).for_each(|_| pair.a.fence(pair.to_b).unwrap());
        pair.a.put(pair.to_b, &key, LEN as u64 - 8, &[0; 8]).unwrap();
        assert_error(pair.a.try_send(pair.to_b, 1, b"x"), ErrorKind::WouldBlock, "no room");
        pair.flush().unwrap();
        assert!(pair.a.test(&mut { get }).unwrap().unwrap().bytes() == pattern(1, LEN));
        assert_eq!(memory.load(LEN - 8), Ok(0));
    }
}

/// Each kind of operation, on 8 bytes at `offset`.
fn start(pair: &mut Pair, kind: usize, key: &RemoteKey, offset: u64) -> Request {
    let (worker, to, buffer) = (&mut pair.a, pair.to_b, Buffer::from(vec![9; 8]));
    match kind {
        0 => worker.get(to, key, offset, buffer),
        1 => worker.put_buffer(to, key, offset, buffer),
        2 => worker.fetch_add(to, key, offset, 1, buffer),
        _ => worker.compare_swap(to, key, offset, 0, 1, buffer),
    }
}

fn what_a_key_rules_out_is_refused_here_and_harms_nothing() {
    let mut pair = Setup::stepped().with_atomics().pair();
    let ((_open, key), (_shut, no_rights)) =
        (expose(&pair, 64, ALL), expose(&pair, 64, Access::LOCAL));
    let own = pair.a.context().expose(64, ALL).unwrap();
    for kind in 0..4 {
        let cases = [
            (key, 57, "outside"),
            (key, u64::MAX, "outside"),
            (no_rights, 0, "no right"),
            (own.key(), 0, "another context"),
        ];
        for (key, offset, words) in
            cases.into_iter().chain((kind > 1).then_some((key, 4, "multiple of 8")))
        {
            let request = start(&mut pair, kind, &key, offset);
            let failure = pair.wait_a(request).unwrap_err();
            assert_says(&failure, words);
            failed_buffer(Err(failure), ErrorKind::InvalidInput);
        }
    }
    assert_error(pair.a.put(pair.to_b, &key, 60, &[0; 5]), ErrorKind::InvalidInput, "outside");
    assert_error(
        pair.a.put(pair.to_b, &own.key(), 0, &[0; 5]),
        ErrorKind::InvalidInput,
        "another context",
    );
    let short = pair.a.fetch_add(pair.to_b, &key, 0, 1, Buffer::new(7));
    assert_error(pair.wait_a(short), ErrorKind::InvalidInput, "a buffer of 8 bytes");
    pair.close().unwrap();
}

/// M1. A key is plain bytes, so the peer cannot rely on our own checks.
fn a_revoked_or_forged_key_opens_nothing_and_ends_only_its_connection() {
    let mut pair = Setup::stepped().with_atomics().pair();
    let bystander = (pair.to_b, pair.to_a);
    for (kind, abuse) in (0..4)
        .flat_map(|kind| ["revoked", "dropped", "longer", "mightier"].map(|abuse| (kind, abuse)))
    {
        (pair.to_b, pair.to_a) = link(&mut pair.a, &mut pair.b);
        let (mut memory, key) =
            expose(&pair, 64, if abuse == "mightier" { Access::LOCAL } else { ALL });
        let (mut bytes, mut offset) = (key.to_bytes(), 0);
        let rights = bytes.len() - 3;
        match abuse {
            "longer" => (bytes[rights - 8], offset) = (72, 64),
            "mightier" => bytes[rights..].fill(1),
            _ => {
                let used = start(&mut pair, 0, &key, 0);
                pair.wait_a(used).unwrap();
                memory.revoke().unwrap();
            }
        }
        if abuse == "dropped" {
            // The same block comes back, at the same address.
            drop(memory);
            memory = expose(&pair, 64, ALL).0;
        }
        let request = start(&mut pair, kind, &RemoteKey::from_bytes(&bytes).unwrap(), offset);
        assert_error(pair.flush(), ErrorKind::Device, "remote access error");
        let outcome = pair.wait_a(request);
        // A small put was copied, and its request said no more than that.
        assert!(kind == 1 || *failed_buffer(outcome, ErrorKind::Device) == [9; 8], "{abuse}");
        assert_eq!(contents(&memory), [0; 64], "{abuse}");
        assert!(pair.a.close(pair.to_b).is_err());
    }
    (pair.to_b, pair.to_a) = bystander;
    pair.arrive();
}

fn a_peers_close_ends_a_get_that_is_under_way() {
    let mut pair = Setup::stepped().pair();
    let (_memory, key) = expose(&pair, 8 << 20, BYTES);
    pair.b.start_close(pair.to_a).unwrap();
    let get = pair.a.get(pair.to_b, &key, 0, Buffer::new(8 << 20));
    failed_buffer(pair.wait_a(get), ErrorKind::Closed);
    pair.until(|pair| (pair.b.state(pair.to_a) != Ok(State::Closing)).then_some(()));
}

fn the_peers_card_does_it_all_while_its_worker_makes_no_call() {
    let mut pair = Setup::threaded().pair();
    let (memory, key) = expose(&pair, LARGE, BYTES);
    pair.a.put(pair.to_b, &key, 0, &pattern(1, LARGE)).unwrap();
    pair.a.flush(pair.to_b, crate::rig::PATIENCE).unwrap();
    assert!(contents(&memory) == pattern(1, LARGE));
}

#[test]
fn a_damaged_key_and_a_range_outside_the_memory_are_named() {
    let node = Setup::stepped().node();
    assert_error(node.context().expose(0, ALL), ErrorKind::InvalidInput, "0 bytes");
    let memory = node.context().expose(12, ALL).unwrap();
    assert_error(memory.write(5, &[0; 8]), ErrorKind::InvalidInput, "outside");
    assert_error(memory.read(usize::MAX, &mut [0; 2]), ErrorKind::InvalidInput, "outside");
    assert_error(memory.load(8), ErrorKind::InvalidInput, "outside");
    assert_error(memory.store(4, 1), ErrorKind::InvalidInput, "multiple of 8");
    let bytes = memory.key().to_bytes();
    assert_error(RemoteKey::from_bytes(&bytes[..9]), ErrorKind::InvalidInput, "it has 9 bytes");
    assert_error(
        RemoteKey::from_bytes(&[&[2], &bytes[1..]].concat()),
        ErrorKind::InvalidInput,
        "version is 2",
    );
}

conformance! {
    puts_and_gets_of_every_size_move_exactly_their_bytes,
    a_put_or_get_of_more_requests_than_a_ring_holds_ends_once,
    atomics_from_several_connections_each_happen_once_on_a_lossy_wire,
    gets_and_atomics_among_puts_and_messages_are_right_on_a_lossy_wire,
    a_put_is_there_before_the_message_that_follows_it,
    a_fence_keeps_a_put_from_overtaking_a_get,
    what_a_key_rules_out_is_refused_here_and_harms_nothing,
    a_revoked_or_forged_key_opens_nothing_and_ends_only_its_connection,
    a_peers_close_ends_a_get_that_is_under_way,
    the_peers_card_does_it_all_while_its_worker_makes_no_call: [rc, dc],
}
