//! A peer that is made of a raw UD queue pair, and abuses the frames that stand in for a card.

use bellpull::raw::{Cq, Device, Post, QpAddress, UdDestination, UdQp};
use bellpull::{Access, Buffer, Endpoint, ErrorKind, Match, State, Transport};
use bellpull_tests::bench::Card;
use proptest::prelude::*;

use crate::rig::{LARGE, Pair, Setup, assert_error};
use crate::strangers::{TAIL, call, frame, greeting_for};

const OFFER: u8 = 3;
const TAKEN: u8 = 5;
const READY: u8 = 8;
const PULL: u8 = 11;
const DATA: u8 = 12;
const PUT: u8 = 13;
const GET: u8 = 14;
const MORE: u32 = 1;

/// It posts no receive, and so acknowledges nothing.
struct Stranger {
    qp: UdQp,
    cq: Cq,
    to: UdDestination,
    cookie: [u8; 8],
    sequence: u32,
    _device: Device,
    _card: Card,
}

impl Stranger {
    fn join(setup: &Setup, pair: &mut Pair) -> (Self, Endpoint) {
        let (device, card) =
            setup.bench.open(&setup.profile, &Device::builder().recv_depth(2)).unwrap();
        let cq = device.cq().unwrap();
        let qp = cq.ud_qp(0).build().unwrap();
        let (answer, listener) =
            call(pair, &greeting_for(3, 1 << 20, 512, &qp.address().to_bytes()));
        let (rest, tail) = answer.split_at(answer.len() - TAIL);
        let (rest, address) = rest.split_last_chunk::<39>().unwrap();
        let qkey = u32::from_le_bytes(*tail.first_chunk().unwrap());
        let to = qp.destination(&QpAddress::from_bytes(address).unwrap(), qkey).unwrap();
        let cookie: [u8; 8] = *rest[..rest.len() - 18].last_chunk().unwrap();
        let sequence = u32::from_le_bytes(*cookie.last_chunk().unwrap());
        let mut stranger = Self { qp, cq, to, cookie, sequence, _device: device, _card: card };
        stranger.say(pair, 0, &frame(READY, 0, 0, b""));
        (stranger, pair.until(|pair| pair.b.try_accept(&listener).unwrap()))
    }

    fn say(&mut self, pair: &mut Pair, flags: u32, bytes: &[u8]) {
        let words = [self.sequence, 0, flags].map(u32::to_le_bytes).concat();
        self.sequence = self.sequence.wrapping_add(1);
        self.qp
            .send_inline(&[&self.cookie, &words[..], bytes].concat(), &self.to, Post::signalled(0))
            .unwrap();
        pair.until(|_| self.cq.poll().unwrap());
        (0..3).for_each(|_| _ = pair.step());
    }
}

fn setup() -> Setup {
    let setup = Setup::stepped().queues(|queues| queues.recv_depth(16));
    setup.context(|context| {
        context.transports([Transport::Ud]).close_timeout(std::time::Duration::ZERO)
    })
}

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// The region and the address in a key.
fn place(key: &bellpull::RemoteKey) -> [u64; 2] {
    [9, 21].map(|at| u64::from_le_bytes(*key.to_bytes()[at..].first_chunk().unwrap()))
}

#[test]
fn each_breach_is_named_and_ends_only_that_connection() {
    let setup = setup();
    let mut pair = setup.pair();
    let memory = pair.b.context().expose(1 << 20, Access::LOCAL.remote_read()).unwrap();
    let [region, address] = place(&memory.key());
    let pull = |len: u64| [&[0; 4][..], &len.to_le_bytes()].concat();
    // Token 0 is the offer to the honest peer, and 1 the offer to the stranger.
    let _honest = pair.b.send_buffer(pair.to_a, 1, Buffer::new(LARGE));
    for (flags, bytes, times, words) in [
        (0, frame(PULL, 0, 0, &pull(8)), 1, "bytes that were not offered"),
        (0, frame(PULL, 0, 1, &pull(LARGE as u64 + 1)), 1, "bytes that were not offered"),
        (0, frame(DATA, 0, 0, b"x"), 1, "data that was not asked for"),
        (0, frame(DATA, 0, 1, b"x"), 1, "data that was not asked for"),
        (0, frame(PUT, 0, 0, &[0; 15]), 1, "of the wrong length"),
        (0, frame(GET, 0, 0, &words(&[region, address, 1 << 20, 0])), 17, "too many gets"),
        (MORE, vec![1; 900], 10, "a frame that is too long"),
    ] {
        let (mut stranger, endpoint) = Stranger::join(&setup, &mut pair);
        let mut offer = pair.b.send_buffer(endpoint, 1, Buffer::new(LARGE));
        (1..times).for_each(|_| stranger.say(&mut pair, flags, &bytes));
        assert_eq!(pair.b.state(endpoint), Ok(State::Open), "{words}");
        stranger.say(&mut pair, flags, &bytes);
        assert_error(pair.b.test(&mut offer).unwrap(), ErrorKind::Protocol, words);
        assert_error(pair.b.close(endpoint), ErrorKind::Protocol, words);
    }
    pair.arrive();
}

proptest! {
    #![proptest_config(crate::random::seeded(150))]

    /// Most frames are well formed, so that the connection lives to see the later ones.
    #[test]
    fn random_frames_never_panic_lose_a_buffer_or_write_out_of_bounds(
        frames in prop::collection::vec((0..24u8, 0..8u64, prop_oneof![6 => 0..40u64, 1 => any::<u64>()]), 1..20),
    ) {
        let setup = setup();
        let mut pair = setup.pair();
        let (mut stranger, endpoint) = Stranger::join(&setup, &mut pair);
        let all = Access::LOCAL.remote_read().remote_write().remote_atomic();
        let memory = pair.b.context().expose(36, all).unwrap();
        let [region, address] = place(&memory.key());
        let mut requests = Vec::from_iter((0..4).map(|_| pair.b.send_buffer(endpoint, 1, Buffer::new(LARGE))));
        requests.extend((0..4).map(|_| pair.b.recv(Match::any().source(endpoint), Buffer::new(30))));
        for (kind, token, number) in frames {
            let (there, some) = (address.wrapping_add(number), &[7; 40][..number as usize % 40]);
            stranger.say(&mut pair, 0, &match kind {
                0..4 => frame(OFFER, 0, 0, &words(&[0, number >> 1, token << 32])),
                4..8 => frame(PULL, 0, token % 4, &[&[0; 4][..], &number.to_le_bytes()].concat()),
                8..11 => frame(DATA, 0, token % 2 + 4, some),
                11..14 => frame(PUT, 0, 0, &[&words(&[region, there])[..], &some[..some.len() / 8]].concat()),
                14..20 => frame(GET + kind % 3, 0, token, &words(&[region, there & !7, token, 1])),
                20..22 => frame(TAKEN, 0, token % 4, b""),
                _ => frame(kind - 13, 0, token, b""),
            });
            if token == 7 {
                pair.b.cancel(&requests[number as usize % 8]);
            }
        }
        _ = pair.b.close(endpoint);
        for mut request in requests {
            let outcome = pair.b.test(&mut request).unwrap();
            prop_assert!(outcome.map_or_else(|failure| failure.into_buffer().is_some(), |_| true));
        }
        pair.arrive();
    }
}
