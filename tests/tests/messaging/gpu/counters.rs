//! A message counts once, however many pieces it goes in.

use bellpull::Transport;
use bellpull_tests::cuda::gpus;

use super::{PIECES, has_keys, pair, recv, send, ways};
use crate::counters::{of_both, received, sent};
use crate::suite::transport;

fn a_message_counts_once_and_so_do_its_staged_bytes() {
    let Some(gpus) = gpus() else { return };
    for (from, into) in ways(&gpus) {
        let mut pair = pair();
        for len in [100, PIECES] {
            let sending = send(&mut pair.a, pair.to_b, from, 1, len);
            recv(&mut pair.b, 1, into, len).at_b(&mut pair).assert_has(1, len);
            sending.at_a(&mut pair).assert_has(1, len);
        }
        let ((a, b), expected) = (of_both(&pair), [2, 100 + PIECES as u64, 1]);
        assert_eq!((sent(&a), received(&b)), (expected, expected));

        // A message in a frame is always staged. A large one is not, with a key or by CUDA IPC.
        let is_mapped = transport() == Transport::Shm && from.is_some() && into.is_some();
        let staged = |place| match place {
            None => 0,
            Some(gpu) if is_mapped || (has_keys(&gpus) && gpu == gpus.direct) => 100,
            Some(_) => expected[1],
        };
        // One process can map its own memory only on the stand-in.
        if gpus.stand_in || !is_mapped {
            assert_eq!([a.gpu_bytes_staged, b.gpu_bytes_staged], [from, into].map(staged));
        }
    }
}

conformance! {
    a_message_counts_once_and_so_do_its_staged_bytes,
}
