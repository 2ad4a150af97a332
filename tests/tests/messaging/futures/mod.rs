//! The async worker, on an executor that knows nothing of it and on tokio.

mod dropping;
mod waking;

use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use bellpull::{Access, AsyncWorker, Buffer, Context, Endpoint, ErrorKind, Match, State, Worker};
use bellpull_tests::bench::pattern;

use crate::rig::{KINDS, LARGE, PATIENCE, Setup, assert_error, assert_message};

conformance! {
    every_call_works_whether_futures_spin_or_sleep,
    a_send_waits_for_room_and_then_gives_up,
    the_end_of_a_peer_ends_what_waits_for_it,
}

struct Ends {
    a: AsyncWorker,
    b: AsyncWorker,
    to_b: Endpoint,
    to_a: Endpoint,
}

/// Needs no runtime.
async fn nap(time: Duration) {
    let (done, over) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || (std::thread::sleep(time), done.send(())));
    over.await.unwrap();
}

async fn poll_once<F: Future + Unpin>(future: &mut F) -> Option<F::Output> {
    let poll = std::future::poll_fn(|task| Poll::Ready(Pin::new(&mut *future).poll(task))).await;
    if let Poll::Ready(value) = poll { Some(value) } else { None }
}

/// Runs `test` with a thread for a driver, and again with tokio.
fn run(setup: &Setup, test: impl AsyncFn(&Ends)) {
    let play = async |convert: fn(Worker) -> bellpull::Result<AsyncWorker>| {
        let (a, b) = (setup.node(), setup.node());
        let (a, b) = (convert(a.worker).unwrap(), convert(b.worker).unwrap());
        let whole = async {
            let listener = b.listen("127.0.0.1:0").unwrap();
            let (to_a, to_b) = tokio::join!(b.accept(&listener), a.connect(listener.local_addr()));
            let ends = Ends { a, b, to_b: to_b.unwrap(), to_a: to_a.unwrap() };
            test(&ends).await;
            let _ = tokio::join!(ends.a.close(ends.to_b), ends.b.close(ends.to_a));
        };
        tokio::select! {
            biased;
            () = nap(PATIENCE) => panic!("it never happened"),
            () = whole => {}
        }
    };
    futures_executor::block_on(play(Worker::into_async));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
    runtime.block_on(play(Worker::into_tokio));
}

fn spinning_and_sleeping() -> [Setup; 2] {
    [Setup::threaded(), Setup::threaded().context(|it| it.spin_time(Duration::ZERO))]
}

fn every_call_works_whether_futures_spin_or_sleep() {
    for setup in spinning_and_sleeping() {
        run(&setup, async |&Ends { ref a, ref b, to_b, to_a }| {
            for len in KINDS {
                let recv = b.recv(Match::tag(1).source(to_a), Buffer::new(len));
                let (got, sent) =
                    tokio::join!(recv, a.send_buffer(to_b, 1, pattern(1, len).into()));
                assert_message(&got.unwrap(), 1, len);
                assert_eq!(sent.unwrap().len(), len);

                let data = pattern(2, len);
                let (message, sent) = tokio::join!(b.next_message(2), a.send(to_b, 2, &data));
                let message = sent.and(message).unwrap();
                let buffer = Buffer::new(message.len());
                assert_message(&b.recv_message(message, buffer).await.unwrap(), 2, len);

                let (active, sent) =
                    tokio::join!(b.next_active(), a.send_active(to_b, 2, b"head", &data));
                sent.unwrap();
                assert_eq!((active.peer(), active.id(), active.header()), (to_a, 2, &b"head"[..]));
                assert_eq!(active.data(), (len < LARGE).then_some(&data[..]));
                let got = b.recv_message(b.keep(active), Buffer::new(len)).await;
                assert_message(&got.unwrap(), 2, len);
            }

            let access = Access::LOCAL.remote_read().remote_write().remote_atomic();
            let memory = b.context().expose(8 + 2 * LARGE, access).unwrap();
            let (key, half) = (memory.key(), pattern(3, LARGE));
            a.put(to_b, &key, 8, &half).await.unwrap();
            a.put_buffer(to_b, &key, 8 + LARGE as u64, half.clone().into()).await.unwrap();
            a.flush(to_b).await.unwrap();
            let got = a.get(to_b, &key, 8, Buffer::new(2 * LARGE)).await.unwrap();
            assert!(got.bytes() == half.repeat(2));
            let added = a.fetch_add(to_b, &key, 0, 5, Buffer::new(8));
            a.fence(to_b).unwrap();
            let swapped = a.compare_swap(to_b, &key, 0, 5, 9, Buffer::new(8)).await.unwrap();
            assert_eq!([added.await.unwrap().value(), swapped.value()], [0, 5]);
            assert_eq!(memory.load(0), Ok(9));

            let mut recv = b.recv(99, Buffer::new(17));
            assert!(recv.cancel());
            assert_eq!(recv.await.unwrap_err().into_buffer().unwrap().len(), 17);
            a.close(to_b).await.unwrap();
        });
    }
}

fn a_send_waits_for_room_and_then_gives_up() {
    let setup = Setup::threaded().context(|it| {
        it.send_backlog(1).receive_window(32 << 10).send_timeout(Duration::from_millis(200))
    });
    run(&setup, async |&Ends { ref a, ref b, to_b, .. }| {
        let mut sent = 0;
        let error = loop {
            match a.send(to_b, sent, &pattern(sent as usize, 5000)).await {
                Ok(()) => sent += 1,
                Err(error) => break error,
            }
        };
        assert_error(Err::<(), _>(error), ErrorKind::TimedOut, "nothing was sent");
        assert_eq!(poll_once(&mut Box::pin(a.send(to_b, 77, b"dropped"))).await, None);

        // It goes as soon as the others have been taken.
        let data = pattern(sent as usize, 5000);
        tokio::join!(async { while a.send(to_b, sent, &data).await.is_err() {} }, async {
            for tag in 0..=sent {
                assert_message(&b.recv(Match::any(), Buffer::new(5000)).await.unwrap(), tag, 5000);
            }
        });
    });
}

fn the_end_of_a_peer_ends_what_waits_for_it() {
    for setup in spinning_and_sleeping() {
        run(&setup, async |&Ends { ref a, ref b, to_b, to_a }| {
            b.watch(to_a, true).unwrap();
            let from_a = Match::any().source(to_a);
            let (recv, message, ended, closed) = tokio::join!(
                b.recv(from_a, Buffer::new(8)),
                b.next_message(from_a),
                b.next_ended(),
                async { (nap(Duration::from_millis(20)).await, a.close(to_b).await).1 }
            );
            assert_error(recv, ErrorKind::Closed, "closed");
            assert_error(message, ErrorKind::Closed, "closed");
            assert_eq!((ended, closed, b.state(to_a)), (to_a, Ok(()), Ok(State::Closed)));
        });
    }
}

#[test]
fn workers_meet_by_their_addresses() {
    run(&Setup::threaded().auto(), async |Ends { a, b, .. }| {
        let address = b.address().unwrap();
        let (to_a, to_b) = tokio::join!(b.accept_direct(), a.connect_direct(&address));
        a.send(to_b.unwrap(), 1, b"ding").await.unwrap();
        assert_eq!(b.recv(1, Buffer::new(8)).await.map(|it| it.peer()).ok(), to_a.ok());
    });
}

#[test]
fn a_refused_connect_and_a_missing_runtime_are_errors() {
    let worker = || Context::new().unwrap().worker().unwrap();
    assert_error(worker().into_tokio(), ErrorKind::InvalidInput, "outside a tokio runtime");
    // It is bound, so no one else has the port, but it does not listen.
    let (worker, socket) =
        (worker().into_async().unwrap(), tokio::net::TcpSocket::new_v4().unwrap());
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let outcome = futures_executor::block_on(worker.connect(socket.local_addr().unwrap()));
    assert!(outcome.unwrap_err().to_string().contains("refused"));
}
