//! Who makes progress, and who is woken.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bellpull::{Buffer, Match};
use bellpull_tests::bench::pattern;

use super::{Ends, nap, poll_once, run};
use crate::rig::{LARGE, PATIENCE, Setup, assert_message};

conformance! {
    a_future_that_is_no_longer_polled_holds_no_other_up,
    futures_with_no_news_are_left_asleep,
    tasks_on_several_threads_share_a_worker,
}

fn a_future_that_is_no_longer_polled_holds_no_other_up() {
    let setup = Setup::threaded().context(|it| it.spin_time(Duration::MAX));
    run(&setup, async |&Ends { ref a, ref b, to_b, .. }| {
        let mut leader = b.recv(1, Buffer::new(8));
        assert!(poll_once(&mut leader).await.is_none());
        // The sender has no future left, and its bytes must still go.
        a.send(to_b, 2, &pattern(2, 50 * LARGE)).await.unwrap();
        assert_message(&b.recv(2, Buffer::new(50 * LARGE)).await.unwrap(), 2, 50 * LARGE);
    });
}

fn futures_with_no_news_are_left_asleep() {
    #[derive(Default)]
    struct Count(std::sync::atomic::AtomicUsize);
    impl std::task::Wake for Count {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        }
    }
    let setup = Setup::threaded().context(|it| it.spin_time(Duration::ZERO));
    run(&setup, async |&Ends { ref a, ref b, to_b, .. }| {
        let wait = async |tag| match tag % 2 {
            0 => b.recv(tag, Buffer::new(0)).await.map(|it| it.tag()).unwrap(),
            _ => b.next_message(tag).await.map(|it| it.tag()).unwrap(),
        };
        let mut all =
            Vec::from_iter((0..200).map(|tag| (Box::pin(wait(tag)), Arc::new(Count::default()))));
        // An executor of the test's own: it polls those that were woken, and says which they were.
        let mut turn = |is_first: bool| {
            let mut polled = Vec::new();
            for (tag, (future, count)) in all.iter_mut().enumerate() {
                if count.0.swap(0, std::sync::atomic::Ordering::Relaxed) > 0 || is_first {
                    let waker = count.clone().into();
                    let poll = Pin::new(future).poll(&mut std::task::Context::from_waker(&waker));
                    polled.push((tag, poll.is_ready()));
                }
            }
            polled
        };
        turn(true);
        while !turn(false).is_empty() {}
        let mut polled = Vec::new();
        for tag in [10, 11] {
            a.send(to_b, tag as u64, b"").await.unwrap();
            while !polled.contains(&(tag, true)) {
                nap(Duration::from_millis(1)).await;
                polled.extend(turn(false));
            }
        }
        // The few others have been leaders.
        polled.sort_unstable();
        polled.dedup();
        assert!(polled.len() < 50, "{polled:?}");
    });
}

fn tasks_on_several_threads_share_a_worker() {
    const TASKS: u64 = 8;
    let pair = Setup::threaded().pair();
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(3).enable_all().build();
    runtime.unwrap().block_on(async {
        let a = Arc::new(pair.a.worker.into_tokio().unwrap());
        let b = Arc::new(pair.b.worker.into_async().unwrap());
        let mut tasks = tokio::task::JoinSet::new();
        for (task, leads) in (0..TASKS).flat_map(|task| [(task, true), (task, false)]) {
            let (worker, peer) =
                if leads { (a.clone(), pair.to_b) } else { (b.clone(), pair.to_a) };
            tasks.spawn(async move {
                for step in 0..60 {
                    let (tag, len) = (step << 8 | task, [8, 5000, LARGE][step as usize % 3]);
                    if (step % 2 == 0) == leads {
                        worker.send(peer, tag, &pattern(tag as usize, len)).await.unwrap();
                    } else {
                        let got = worker.recv(Match::tag(task).mask(0xff), Buffer::new(len)).await;
                        assert_message(&got.unwrap(), tag, len);
                    }
                }
            });
        }
        tokio::time::timeout(PATIENCE, tasks.join_all()).await.unwrap();
        let _ = tokio::join!(a.close(pair.to_b), b.close(pair.to_a));
    });
}

#[test]
fn a_task_whose_futures_are_always_ready_gives_way() {
    run(&Setup::threaded(), async |&Ends { ref a, to_b, .. }| {
        let mut flushes = Box::pin(async {
            for _ in 0..1000 {
                a.flush(to_b).await.unwrap();
            }
        });
        a.flush(to_b).await.unwrap();
        assert_eq!(poll_once(&mut flushes).await, None);
    });
}
