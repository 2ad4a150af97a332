//! Cancelling, closing and failing with GPU memory in flight. The stand-in does a copy as late as
//! it can, and faults if its memory is gone by then.

use std::sync::Arc;
use std::time::Duration;

use bellpull::raw::gpu::{Allocation, Stream};
use bellpull::{ErrorKind, GpuBuffer, State};
use bellpull_tests::bench::pattern;
use bellpull_tests::cuda::{fail_copies, gpus, hold, stand_in};

use super::{MANY_CHUNKS, PIECES, Pending, on_gpu, pair, recv, send, span, warm, ways};
use crate::rig::{BRIEF, Pair, Setup, assert_error, link};

fn hasty() -> Setup {
    Setup::stepped().context(|context| context.close_timeout(BRIEF / 10))
}

fn a_cancelled_request_gives_its_buffer_back_and_has_no_effect() {
    let Some(gpus) = gpus() else { return };
    let mut pair = pair();
    for gpu in [gpus.direct, gpus.staged] {
        warm(&mut pair, gpu);
        let posted = pair.b.recv_gpu(1, on_gpu(gpu, b"kept"));
        assert!(pair.b.cancel(&posted));
        let ended = Pending::Gpu(posted).at_b(&mut pair);
        assert_eq!((ended.kind(), &ended.bytes[..]), (Some(ErrorKind::Cancelled), &b"kept"[..]));

        // One poll starts its copy.
        let copying = pair.a.send_gpu(pair.to_b, 1, on_gpu(gpu, b"kept"));
        pair.a.progress();
        let is_cancelled = pair.a.cancel(&copying);
        assert!(is_cancelled || !gpus.stand_in);
        assert_eq!(Pending::Gpu(copying).at_a(&mut pair).kind().is_some(), is_cancelled);
        pair.arrive();
        assert_eq!(pair.b.probe(1).is_none(), is_cancelled);

        let offered = pair.a.send_gpu(pair.to_b, 1, on_gpu(gpu, &pattern(1, PIECES)));
        pair.arrive();
        assert!(!pair.a.cancel(&offered));
        assert_eq!(Pending::Gpu(offered).at_a(&mut pair).kind(), Some(ErrorKind::Cancelled));

        let (stream, mut buffer) = (Stream::new(gpu).unwrap(), on_gpu(gpu, &pattern(1, PIECES)));
        let held = hold(&stream);
        // SAFETY: the stream is live.
        unsafe { buffer.after(stream.as_raw()) }.unwrap();
        let mut waiting = pair.a.send_gpu(pair.to_b, 1, buffer);
        pair.send_copy(2, 8);
        assert!(pair.a.cancel(&waiting));
        pair.expect(2, 8);
        let failure = pair.until(|pair| pair.a.test(&mut waiting)).unwrap_err();
        drop(held);
        assert!(failure.kind() == ErrorKind::Cancelled && failure.into_buffer().is_some());
        assert!(pair.b.probe(1).is_none());
    }
    pair.close().unwrap();
}

fn a_close_delivers_what_was_sent_though_the_last_copy_still_runs() {
    let Some(gpus) = gpus() else { return };
    let mut pair = pair();
    for (from, to) in ways(&gpus) {
        (pair.to_b, pair.to_a) = link(&mut pair.a, &mut pair.b);
        let source = bellpull::Match::any().source(pair.to_a);
        let receives = [PIECES, 8].map(|len| (len, recv(&mut pair.b, source, to, len)));
        drop([PIECES, 8].map(|len| send(&mut pair.a, pair.to_b, from, 1, len)));
        pair.close().unwrap();
        receives.into_iter().for_each(|(len, it)| it.at_b(&mut pair).assert_has(1, len));
    }
}

/// M9. One side gives up at each point of a message's way.
fn a_connection_that_ends_half_way_gives_back_whole_messages_or_errors() {
    let Some(gpus) = gpus() else { return };
    let (mut pair, mut failures) = (hasty().pair(), 0);
    for (n, (from, to)) in ways(&gpus).into_iter().enumerate() {
        for (steps, is_sender) in
            [0, 3, 8, 30, 100].into_iter().zip([n % 2 == 0, n % 2 == 1].into_iter().cycle())
        {
            (pair.to_b, pair.to_a) = link(&mut pair.a, &mut pair.b);
            let received =
                recv(&mut pair.b, bellpull::Match::any().source(pair.to_a), to, 2 * PIECES);
            let sent = send(&mut pair.a, pair.to_b, from, 1, 2 * PIECES);
            (0..steps).for_each(|_| _ = pair.step());
            let Pair { a, b, to_b, to_a } = &mut pair;
            let mut sides = [(a, *to_b), (b, *to_a)];
            sides.rotate_left(usize::from(!is_sender));
            // Each is alone meanwhile, so its time runs out.
            sides.into_iter().for_each(|(worker, endpoint)| _ = worker.close(endpoint));
            let (sent, received) = (sent.at_a(&mut pair), received.at_b(&mut pair));
            assert!(sent.bytes == pattern(1, 2 * PIECES));
            assert!(sent.result.is_err() || received.result.is_ok(), "{from:?} to {to:?}, {steps}");
            match received.result {
                Ok(_) => received.assert_has(1, 2 * PIECES),
                Err(_) => failures += 1,
            }
        }
    }
    assert!(failures > 0);
    // No chunk has been lost.
    (pair.to_b, pair.to_a) = link(&mut pair.a, &mut pair.b);
    warm(&mut pair, gpus.staged);
}

fn a_dropped_worker_frees_gpu_memory_only_after_its_copies() {
    let Some(gpus) = gpus() else { return };
    for (gpu, steps) in [(gpus.staged, 4), (gpus.staged, 40), (gpus.direct, 4)] {
        let (mut pair, alive) = (
            Setup::stepped().context(|it| it.close_timeout(Duration::from_micros(1))).pair(),
            Arc::new(()),
        );
        let [from, into] = [(); 2].map(|()| {
            let memory = Allocation::new(gpu, MANY_CHUNKS).unwrap();
            let address = memory.span().address();
            // SAFETY: the range is the allocation's, and nothing else uses it.
            unsafe { GpuBuffer::from_owner((memory, alive.clone()), address, MANY_CHUNKS) }.unwrap()
        });
        std::mem::forget((pair.a.send_gpu(pair.to_b, 1, from), pair.b.recv_gpu(1, into)));
        (0..steps).for_each(|_| _ = pair.step());
        assert_eq!(Arc::strong_count(&alive), 3);
        drop(pair);
        assert_eq!(Arc::strong_count(&alive), 1);
    }
}

fn a_copy_that_fails_ends_its_request_and_the_peers() {
    let Some(gpus) = stand_in() else { return };
    let spoilt = |len| {
        let buffer = GpuBuffer::new(gpus.staged.ordinal(), len).unwrap();
        fail_copies(&span(&buffer));
        buffer
    };
    let mut pair = hasty().pair();
    let mut small = pair.a.send_gpu(pair.to_b, 1, spoilt(8));
    assert_error(pair.until(|pair| pair.a.test(&mut small)), ErrorKind::Device, "CUDA_ERROR");
    pair.send_copy(1, 8);
    let mut small = pair.b.recv_gpu(1, spoilt(8));
    assert_error(pair.until(|pair| pair.b.test(&mut small)), ErrorKind::Device, "CUDA_ERROR");
    assert_eq!(pair.a.state(pair.to_b), Ok(State::Open));

    let mut pair = hasty().context(|context| context.peer_timeout(10 * BRIEF)).pair();
    let mut large = pair.a.send_gpu(pair.to_b, 1, spoilt(PIECES));
    assert!(recv(&mut pair.b, 1, None, PIECES).at_b(&mut pair).result.is_err());
    let failure = pair.until(|pair| pair.a.test(&mut large)).unwrap_err();
    assert!(failure.kind() == ErrorKind::Device && failure.into_buffer().is_some());
    assert_error(pair.a.close(pair.to_b), ErrorKind::Device, "stopped half way");
}

conformance! {
    a_cancelled_request_gives_its_buffer_back_and_has_no_effect,
    a_close_delivers_what_was_sent_though_the_last_copy_still_runs,
    a_connection_that_ends_half_way_gives_back_whole_messages_or_errors,
    a_dropped_worker_frees_gpu_memory_only_after_its_copies,
    a_copy_that_fails_ends_its_request_and_the_peers,
}

#[test]
fn the_message_of_a_dropped_future_moves_between_host_and_gpu() {
    let Some(gpus) = gpus() else { return };
    let mut pair = Setup::threaded().pair();
    pair.send_copy(1, PIECES);
    let worker = pair.b.worker.into_async().unwrap();
    let empty = || on_gpu(gpus.staged, &vec![0; PIECES]);
    crate::rig::beside(&mut pair.a, || {
        futures_executor::block_on(async {
            drop(worker.recv_message_gpu(worker.next_message(1).await.unwrap(), empty()));
            let got = worker.recv(1, bellpull::Buffer::new(PIECES)).await.unwrap();
            assert!(got.bytes() == pattern(1, PIECES));
        })
    });
    pair.a.send(pair.to_b, 3, b"ding").unwrap();
    futures_executor::block_on(async {
        drop(worker.recv_message(worker.next_message(3).await.unwrap(), bellpull::Buffer::new(4)));
        assert_eq!(worker.recv_gpu(3, empty()).await.unwrap().to_vec().unwrap(), b"ding");
    });
}
