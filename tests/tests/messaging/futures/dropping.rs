//! Futures that are dropped at every stage.

use std::time::Duration;

use bellpull::{Buffer, ErrorKind, Match, State};
use bellpull_tests::bench::pattern;

use super::{Ends, nap, poll_once, run, spinning_and_sleeping};
use crate::counters::{received, sent};
use crate::rig::{KINDS, LARGE, PATIENCE, Setup, assert_error, assert_message};

conformance! {
    messages_of_dropped_receives_come_again_in_order,
    a_receive_that_waits_gets_the_message_of_one_that_is_dropped,
    receives_that_are_dropped_at_random_lose_and_repeat_nothing,
    a_dropped_fetch_of_an_active_message_puts_it_back,
    dropped_fetches_of_active_messages_keep_their_order,
    dropped_sends_and_closes_go_on,
    a_message_that_is_put_back_is_counted_once,
}

const MARK: u64 = 1 << 40;

impl Ends {
    /// Waits until all that was sent has been matched, or waits to be.
    async fn settle(&self) {
        self.a.send(self.to_b, MARK, b"").await.unwrap();
        self.b.recv(MARK, Buffer::new(0)).await.unwrap();
    }
}

fn unmarked() -> Match {
    Match::tag(0).mask(MARK)
}

fn messages_of_dropped_receives_come_again_in_order() {
    run(&Setup::threaded(), async |ends @ &Ends { ref a, ref b, to_b, .. }| {
        for order in [[0, 1, 2], [2, 1, 0], [1, 2, 0]] {
            let mut receives = [(); 3].map(|()| Some(b.recv(unmarked(), Buffer::new(LARGE))));
            let lens = [8, LARGE, 5000, 200];
            for (tag, len) in (0..).zip(lens) {
                a.send(to_b, tag, &pattern(tag as usize, len)).await.unwrap();
            }
            ends.settle().await;
            // One index is there already, and the other is made afterwards.
            drop(b.recv(Match::tag(MARK << 1).mask(MARK << 1), Buffer::new(0)));
            drop(b.recv(unmarked(), Buffer::new(LARGE)));
            order.into_iter().for_each(|n| receives[n] = None);
            for (tag, len) in (0..).zip(lens) {
                let what = if tag < 2 { unmarked() } else { Match::any() };
                assert_message(&b.recv(what, Buffer::new(LARGE)).await.unwrap(), tag, len);
            }
        }
    });
}

fn a_receive_that_waits_gets_the_message_of_one_that_is_dropped() {
    run(&Setup::threaded(), async |ends @ &Ends { ref a, ref b, to_b, to_a }| {
        for len in KINDS {
            let first = b.recv(1, Buffer::new(len));
            a.send(to_b, 1, &pattern(1, len)).await.unwrap();
            ends.settle().await;
            let second = b.recv(Match::tag(1).source(to_a), Buffer::new(len));
            let drop_first = async { (nap(Duration::from_millis(5)).await, drop(first)) };
            assert_message(&tokio::join!(second, drop_first).0.unwrap(), 1, len);

            // Either buffer may be too short.
            for (first, second) in [(len, 4), (4, len)] {
                let first = b.recv(2, Buffer::new(first));
                a.send(to_b, 2, &pattern(2, len)).await.unwrap();
                ends.settle().await;
                drop(first);
                let failure = b.recv(2, Buffer::new(second)).await.unwrap_err();
                assert_eq!(failure.kind(), ErrorKind::Truncated);
                assert_eq!(failure.into_buffer().unwrap()[..4], pattern(2, len)[..4]);
            }
        }
    });
}

fn receives_that_are_dropped_at_random_lose_and_repeat_nothing() {
    const COUNT: u64 = 120;
    let len = |tag: u64| [8, 5000, LARGE, 10 * LARGE][tag as usize % 4];
    for setup in spinning_and_sleeping() {
        run(&setup, async |&Ends { ref a, ref b, to_b, .. }| {
            let send = async {
                for tag in 0..COUNT {
                    a.send_buffer(to_b, tag, pattern(tag as usize, len(tag)).into()).await.unwrap();
                }
            };
            let receive = async {
                let (mut random, mut next) = (fastrand::Rng::with_seed(1), 0);
                while next < COUNT {
                    let mut recv = b.recv(Match::any(), Buffer::new(10 * LARGE));
                    let got = match random.u8(..4) {
                        0 => None,
                        1 => poll_once(&mut recv).await,
                        2 => (nap(Duration::from_micros(100)).await, None).1,
                        _ => Some(recv.await),
                    };
                    if let Some(got) = got {
                        assert_message(&got.unwrap(), next, len(next));
                        next += 1;
                    }
                }
            };
            tokio::join!(send, receive);
            assert!(poll_once(&mut b.recv(Match::any(), Buffer::new(0))).await.is_none());
        });
    }
}

fn a_dropped_fetch_of_an_active_message_puts_it_back() {
    run(&Setup::threaded(), async |&Ends { ref a, ref b, to_b, .. }| {
        for len in [8, LARGE] {
            a.send_active(to_b, 3, b"head", &pattern(3, len)).await.unwrap();
            a.send_active(to_b, 4, b"", &pattern(4, len)).await.unwrap();
            drop(b.recv_message(b.keep(b.next_active().await), Buffer::new(len)));
            let again = b.next_active().await;
            assert_eq!((again.id(), again.header(), again.len()), (3, &b"head"[..], len));
            assert_message(&b.recv_message(b.keep(again), Buffer::new(len)).await.unwrap(), 3, len);
            // Dropping the message itself discards it, and ends its send.
            drop(b.recv_message(b.keep(b.next_active().await), Buffer::new(len)));
            assert_eq!(b.next_active().await.id(), 4);
            a.flush(to_b).await.unwrap();
        }
    });
}

fn dropped_fetches_of_active_messages_keep_their_order() {
    run(&Setup::threaded(), async |&Ends { ref a, ref b, to_b, .. }| {
        let mut fetches = Vec::new();
        for id in 0..3 {
            a.send_active(to_b, id, b"", b"data").await.unwrap();
            fetches.push(Some(b.recv_message(b.keep(b.next_active().await), Buffer::new(4))));
        }
        [1, 0, 2].into_iter().for_each(|n| fetches[n] = None);
        for id in 0..3 {
            assert_eq!(b.next_active().await.id(), id);
        }
    });
}

#[test]
fn a_close_that_was_dropped_has_ended_when_the_worker_comes_back() {
    let pair = Setup::threaded().context(|it| it.close_timeout(Duration::from_millis(300))).pair();
    let (a, _b) = (pair.a.worker.into_async().unwrap(), pair.b.worker.into_async().unwrap());
    // No one receives it, so the close lasts until its time-out.
    drop(a.send_buffer(pair.to_b, 1, Buffer::new(LARGE)));
    futures_executor::block_on(poll_once(&mut Box::pin(a.close(pair.to_b))));
    assert_error(a.into_blocking().state(pair.to_b), ErrorKind::InvalidInput, "has been closed");
}

#[test]
fn a_panic_in_the_drop_of_an_owner_leaves_the_worker_usable() {
    struct Owner([u8; 8]);
    impl AsMut<[u8]> for Owner {
        fn as_mut(&mut self) -> &mut [u8] {
            &mut self.0
        }
    }
    impl Drop for Owner {
        fn drop(&mut self) {
            std::panic::resume_unwind(Box::new(()));
        }
    }
    run(&Setup::threaded(), async |&Ends { ref a, ref b, to_b, .. }| {
        let receive = std::panic::AssertUnwindSafe(b.recv(1, Buffer::from_owner(Owner([0; 8]))));
        assert!(std::panic::catch_unwind(move || drop(receive)).is_err());
        a.send(to_b, 1, &pattern(1, 8)).await.unwrap();
        assert_message(&b.recv(1, Buffer::new(8)).await.unwrap(), 1, 8);
    });
}

fn dropped_sends_and_closes_go_on() {
    run(&Setup::threaded(), async |&Ends { ref a, ref b, to_b, to_a }| {
        drop(a.send_buffer(to_b, 1, pattern(1, LARGE).into()));
        assert_eq!(poll_once(&mut Box::pin(a.close(to_b))).await, None);
        assert_message(&b.recv(1, Buffer::new(LARGE)).await.unwrap(), 1, LARGE);
        while b.state(to_a) != Ok(State::Closed) || a.state(to_b).is_ok() {
            nap(Duration::from_millis(2)).await;
        }
        assert_error(a.state(to_b), ErrorKind::InvalidInput, "has been closed");
    });
}

#[test]
fn a_message_that_was_put_back_outlasts_the_async_worker_but_not_a_close() {
    let mut pair = Setup::threaded().pair();
    (1..=2).for_each(|tag| pair.send_copy(tag, 200));
    pair.arrive();
    let worker = pair.b.worker.into_async().unwrap();
    (1..=2).for_each(|tag| drop(worker.recv(tag, Buffer::new(200))));
    let mut worker = worker.into_blocking();
    let message = worker.wait_message(1, PATIENCE).unwrap();
    let mut recv = worker.recv_message(message, Buffer::new(200));
    assert_message(&worker.wait(&mut recv, PATIENCE).unwrap(), 1, 200);
    worker.close(pair.to_a).unwrap();
    assert_error(worker.wait_message(2, Duration::ZERO), ErrorKind::TimedOut, "no such message");
}

fn a_message_that_is_put_back_is_counted_once() {
    run(&Setup::threaded(), async |ends @ &Ends { ref a, ref b, to_b, to_a }| {
        for len in KINDS {
            let first = b.recv(1, Buffer::new(len));
            a.send_buffer(to_b, 1, pattern(1, len).into()).await.unwrap();
            ends.settle().await;
            drop(first);
            assert_message(&b.recv(1, Buffer::new(len)).await.unwrap(), 1, len);
        }
        // Each has an empty one behind it.
        let expected = [2 * KINDS.len(), KINDS.iter().sum(), 1].map(|it| it as u64);
        assert_eq!([sent(&a.counters()), received(&b.counters())], [expected; 2]);
        assert_eq!(received(&b.endpoint_counters(to_a).unwrap()), expected);
    });
}
