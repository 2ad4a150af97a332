//! The counters are exact, whatever carries the messages.

use bellpull::{Access, Buffer, Counters, ErrorKind, Transport};
use bellpull_tests::bench::pattern;

use crate::rig::{KINDS, LARGE, Pair, Setup, assert_error, every_pair, failed_buffer, link};
use crate::suite::transport;

pub fn sent(counters: &Counters) -> [u64; 3] {
    [counters.messages_sent, counters.bytes_sent, counters.large_sent]
}

pub fn received(counters: &Counters) -> [u64; 3] {
    [counters.messages_received, counters.bytes_received, counters.large_received]
}

pub fn of_both(pair: &Pair) -> (Counters, Counters) {
    (pair.a.endpoint_counters(pair.to_b).unwrap(), pair.b.endpoint_counters(pair.to_a).unwrap())
}

fn every_way_of_sending_counts_its_messages_and_bytes_at_both_ends() {
    for mut pair in every_pair() {
        let (mut expected, limit) = ([0; 3], pair.a.max_try_send(pair.to_b).unwrap());
        for len in [0, 8, 16, 17, 33, 200, 5000, limit, limit + 1, 300_000] {
            // To a receive that waits, and then before there is one.
            let waiting = Vec::from_iter((0..3).map(|_| pair.b.recv(1, Buffer::new(len))));
            (0..3).for_each(|_| pair.send_copy(1, len));
            waiting.into_iter().for_each(|request| drop(pair.wait_b(request).unwrap()));
            let request = pair.send(2, len);
            pair.arrive();
            pair.expect(2, len);
            pair.wait_a(request).unwrap();
            for header in [&b""[..], b"header"] {
                pair.a.send_active(pair.to_b, 3, header, &pattern(3, len)).unwrap();
                pair.until(|pair| (pair.b.dispatch(|_, _| ()) == 1).then_some(()));
            }
            pair.flush().unwrap();

            let more = [7, 6 * len as u64 + 6, if len > limit { 6 } else { 0 }];
            expected = std::array::from_fn(|n| expected[n] + more[n]);
            let (a, b) = of_both(&pair);
            assert_eq!((sent(&a), received(&b)), (expected, expected), "{len} bytes");
            assert_eq!((received(&a), sent(&b)), ([0; 3], [0; 3]));
        }
    }
}

fn a_message_that_was_cancelled_counts_nowhere_and_a_truncated_one_whole() {
    let mut pair = Setup::stepped().pair();
    let request = pair.send(1, LARGE);
    pair.arrive();
    pair.a.cancel(&request);
    failed_buffer(pair.wait_a(request), ErrorKind::Cancelled);
    for len in [100, LARGE] {
        let (send, recv) = (pair.send(2, len), pair.b.recv(2, Buffer::new(10)));
        failed_buffer(pair.wait_b(recv), ErrorKind::Truncated);
        pair.wait_a(send).unwrap();
    }
    let ((a, b), expected) = (of_both(&pair), [3, 100 + LARGE as u64, 1]);
    assert_eq!((sent(&a), received(&b)), (expected, expected));
}

fn one_sided_operations_count_once_each_and_not_as_messages() {
    let mut pair = Setup::stepped().with_atomics().pair();
    let access = Access::LOCAL.remote_read().remote_write().remote_atomic();
    let memory = pair.b.context().expose(LARGE, access).unwrap();
    let (key, to_b) = (memory.key(), pair.to_b);
    for len in KINDS {
        pair.a.put(to_b, &key, 0, &pattern(1, len)).unwrap();
        let requests = [
            pair.a.put_buffer(to_b, &key, 0, Buffer::new(len)),
            pair.a.get(to_b, &key, 0, Buffer::new(len)),
            pair.a.fetch_add(to_b, &key, 0, 1, Buffer::new(8)),
        ];
        requests.into_iter().for_each(|request| drop(pair.wait_a(request).unwrap()));
    }
    assert!(pair.a.put(to_b, &key, 1, &[0; LARGE]).is_err());
    let ((a, b), bytes) = (of_both(&pair), KINDS.iter().sum::<usize>() as u64);
    assert_eq!([a.puts, a.bytes_put, a.gets, a.bytes_got, a.atomics], [8, 2 * bytes, 4, bytes, 4]);
    assert_eq!((sent(&a), received(&a), received(&b), b.puts), ([0; 3], [0; 3], [0; 3], 0));
}

fn a_workers_totals_keep_what_closed_endpoints_did() {
    let mut pair = Setup::stepped().pair();
    for round in 1..=3 {
        for len in KINDS {
            pair.send_copy(1, len);
            pair.expect(1, len);
        }
        pair.flush().unwrap();
        let (own, bytes) = (of_both(&pair).0, KINDS.iter().sum::<usize>() as u64);
        assert_eq!(sent(&own), [4, bytes, 1]);
        let paths = own.iter().filter(|it| it.0.ends_with("_connections") && it.1 != 0);
        let path = format!("{}_connections", transport());
        assert_eq!(Vec::from_iter(paths), [(&*path, 1)]);

        pair.close().unwrap();
        pair.settle();
        pair.b.close(pair.to_a).unwrap();
        assert_error(pair.a.endpoint_counters(pair.to_b), ErrorKind::InvalidInput, "closed");
        let (a, b, expected) =
            (pair.a.counters(), pair.b.counters(), sent(&own).map(|n| n * round));
        assert_eq!((sent(&a), received(&b)), (expected, expected));
        assert!(a.iter().any(|it| it == (&path, round)) && a.failures + b.failures == 0, "{a}");
        (pair.to_b, pair.to_a) = link(&mut pair.a, &mut pair.b);
    }
}

fn a_connection_that_fails_is_counted_once_and_keeps_its_counts() {
    let mut pair = Setup::stepped().pair();
    pair.send_copy(1, 8);
    pair.expect(1, 8);
    let memory = pair.b.context().expose(8, Access::LOCAL.remote_write()).unwrap();
    memory.revoke().unwrap();
    pair.a.put(pair.to_b, &memory.key(), 0, b"ding").unwrap();
    pair.until(|pair| pair.a.state(pair.to_b).err());
    let own = pair.a.endpoint_counters(pair.to_b).unwrap();
    assert_eq!((own.failures, sent(&own)), (1, [1, 8, 0]));
    assert!(pair.a.close(pair.to_b).is_err());
    assert_eq!(pair.a.counters(), own);
}

fn a_full_window_is_one_stall_however_often_it_is_tried() {
    let mut pair = Setup::stepped().context(|it| it.receive_window(32 << 10)).pair();
    // Four of these fill the window exactly.
    let len = 8192 - 128;
    (0..4).for_each(|tag| pair.send_copy(tag, len));
    pair.settle();
    assert_eq!(pair.a.counters().credit_stalls, 0);
    for _ in 0..5 {
        assert_error(pair.a.try_send(pair.to_b, 4, b""), ErrorKind::WouldBlock, "");
    }
    (4..6).for_each(|tag| pair.send_copy(tag, len));
    pair.settle();
    assert_eq!(pair.a.counters().credit_stalls, 1);
    // That lets one more go, and the next has to wait.
    pair.expect(0, len);
    pair.settle();
    assert_eq!((pair.a.counters().credit_stalls, pair.a.counters().messages_sent), (2, 5));
}

fn a_full_queue_is_one_stall_however_often_it_is_tried() {
    let mut pair = Setup::stepped().context(|it| it.receive_window(1 << 30)).pair();
    let (mut count, mut stalls, mut is_stalled, mut tries) = (0, 0, false, 0);
    // A socket may find more room by itself.
    while tries < 5 {
        let has_gone = pair.a.try_send(pair.to_b, 1, &[0; 4000]).is_ok();
        stalls += u64::from(!has_gone && !is_stalled);
        (count, is_stalled) = (count + u64::from(has_gone), !has_gone);
        tries = if has_gone { 0 } else { tries + 1 };
    }
    let a = pair.a.counters();
    assert_eq!([a.queue_stalls, a.credit_stalls, a.messages_sent], [stalls, 0, count]);
}

fn a_lost_packet_is_a_retransmit_and_not_another_message() {
    let setup = Setup::simulated();
    let mut pair = setup.pair();
    let rest = |pair: &mut Pair| {
        let end = setup.now() + std::time::Duration::from_secs(1);
        setup.pass(|| (pair.step(), (setup.now() > end).then_some(())));
    };
    rest(&mut pair);
    let before = pair.a.counters().retransmits;
    for lost in 1..=3 {
        setup.drop_packet(0);
        pair.send_copy(1, 8);
        setup.pass(|| (pair.step(), pair.b.probe(1).map(drop)));
        assert_eq!(pair.a.counters().retransmits - before, lost);
        // Its lane goes back to the pool meanwhile, but for the last time.
        if lost < 3 {
            rest(&mut pair);
        }
    }
    assert_eq!((sent(&pair.a.counters()), received(&pair.b.counters())), ([3, 24, 0], [3, 24, 0]));
    pair.a.start_close(pair.to_b).unwrap();
    setup.pass(|| (pair.step(), (pair.a.links() == 0).then_some(())));
    assert_eq!(pair.a.counters().retransmits - before, 3);
}

fn only_a_new_buffer_that_the_card_must_reach_asks_the_cache() {
    let mut pair = Setup::stepped().pair();
    let lookups = |counters: Counters| [counters.cache_hits, counters.cache_misses];
    let mut memories = [(); 2].map(|()| memmap2::MmapMut::map_anon(LARGE).unwrap());
    for _ in 0..3 {
        let mut buffers = memories.each_mut().map(|memory| {
            // SAFETY: each is dropped before the next is made, and before the mapping.
            unsafe {
                Buffer::from_raw_parts(std::ptr::NonNull::from(&mut memory[..]).cast(), LARGE)
            }
        });
        for _ in 0..2 {
            let [from, into] = buffers;
            let (send, recv) = (pair.a.send_buffer(pair.to_b, 1, from), pair.b.recv(1, into));
            buffers = [pair.wait_a(send), pair.wait_b(recv)].map(|it| it.unwrap().into_buffer());
        }
    }
    let expected = match transport() {
        Transport::Rc | Transport::Dc => match pair.a.context().device().unwrap().check_cache() {
            Ok(()) => [2, 1],
            Err(_) => [0, 3],
        },
        _ => [0, 0],
    };
    let (a, b) = of_both(&pair);
    assert_eq!(lookups(b), expected);
    // With no indirect keys, each message that is sent has a registration of its own.
    let has_umr = pair.a.context().device().unwrap().plan().indirect_entries > 0;
    assert_eq!(lookups(a), if has_umr || expected == [0, 0] { expected } else { [0, 6] });
}

/// B1
fn a_large_active_message_takes_the_path_of_a_tagged_one() {
    let [tagged, active] = [false, true].map(|is_active| {
        let mut pair = Setup::stepped().pair();
        let (from, into) = (pattern(1, LARGE).into(), Buffer::new(LARGE));
        let (send, recv) = if is_active {
            let (send, mut kept) = (pair.a.send_active_buffer(pair.to_b, 1, &[], from), None);
            let message = pair.until(|pair| {
                pair.b.dispatch(|worker, active| kept = Some(worker.keep(active)));
                kept.take()
            });
            (send, pair.b.recv_message(message, into))
        } else {
            (pair.a.send_buffer(pair.to_b, 1, from), pair.b.recv(1, into))
        };
        assert!(pair.wait_b(recv).unwrap().bytes() == pattern(1, LARGE));
        pair.wait_a(send).unwrap();
        let (a, b) = of_both(&pair);
        [a, b].map(|it| [it.large_sent + it.large_received, it.cache_hits + it.cache_misses])
    });
    // A lookup on each side shows that the card reached the two buffers themselves.
    let lookups = matches!(transport(), Transport::Rc | Transport::Dc).into();
    assert_eq!([tagged, active], [[[1, lookups]; 2]; 2]);
}

conformance! {
    every_way_of_sending_counts_its_messages_and_bytes_at_both_ends,
    a_message_that_was_cancelled_counts_nowhere_and_a_truncated_one_whole,
    one_sided_operations_count_once_each_and_not_as_messages,
    a_workers_totals_keep_what_closed_endpoints_did,
    a_connection_that_fails_is_counted_once_and_keeps_its_counts,
    a_full_window_is_one_stall_however_often_it_is_tried,
    a_full_queue_is_one_stall_however_often_it_is_tried,
    a_lost_packet_is_a_retransmit_and_not_another_message: [ud],
    only_a_new_buffer_that_the_card_must_reach_asks_the_cache,
    a_large_active_message_takes_the_path_of_a_tagged_one,
}

#[test]
fn the_manual_explains_every_counter() {
    let manual = include_str!("../../../docs/operating.md");
    for (name, _) in Counters::default().iter() {
        assert!(manual.contains(&format!("`{name}`")), "{name}");
    }
}
