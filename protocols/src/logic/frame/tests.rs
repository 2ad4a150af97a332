use proptest::prelude::*;

use super::*;

fn bytes(frame: &Frame) -> Vec<u8> {
    let (header, [first, second]) = frame.encode();
    [&header, first, second].concat()
}

#[test]
fn every_kind_of_frame_survives_the_wire() {
    let offer = Offer { address: 1.into(), len: (5 << 30).into(), key: 3.into(), token: 4.into() };
    let active = Envelope::Active { id: u32::MAX, header: &[7; MAX_ACTIVE_HEADER] };
    for frame in [
        Frame::Eager(Envelope::Tagged(u64::MAX), b""),
        Frame::Eager(active, b"data"),
        Frame::Offer(Envelope::Tagged(9), offer),
        Frame::Offer(active, offer),
        Frame::Answer { token: 1, taken: true },
        Frame::Answer { token: 2, taken: false },
        Frame::Credit { limit: 1 << 40 },
        Frame::Ready,
        Frame::Close { arrived: 77 },
        Frame::Withdraw { token: 3 },
        Frame::Pull { token: 4, pull: Pull { token: 5.into(), len: 6.into() } },
        Frame::Split { token: 4, pull: Pull { token: 5.into(), len: 6.into() } },
        Frame::Part { token: 6, offer },
        Frame::Ipc(Ipc::Ask, 7, b"body"),
        Frame::Ipc(Ipc::Handle, 7, b"body"),
        Frame::Ipc(Ipc::Refusal, 7, b"body"),
        Frame::Ipc(Ipc::Reach, 7, b"body"),
        Frame::Ipc(Ipc::Outcome, 7, b"body"),
        Frame::Data { token: 7, data: b"data" },
        Frame::Put(Place { region: 8.into(), address: 9.into() }, b"data"),
        Frame::Query { token: 1, verb: Verb::Get, query: Query::default() },
        Frame::Query { token: 2, verb: Verb::Add, query: Query::default() },
        Frame::Query { token: 3, verb: Verb::Swap, query: Query::default() },
    ] {
        assert_eq!(Frame::decode(&bytes(&frame)), Ok(frame));
    }
}

#[test]
fn the_wire_format_is_the_documented_one() {
    let frame = Frame::Eager(Envelope::Active { id: 0x0102, header: b"h" }, b"d");
    assert_eq!(bytes(&frame), b"\x02\0\x01\0\x02\x01\0\0\0\0\0\0hd");
}

#[test]
fn damage_is_named() {
    assert_eq!(Frame::decode(&[TAGGED; 11]), Err("a frame shorter than its header"));
    assert_eq!(Frame::decode(&[0; 12]), Err("a frame of an unknown kind"));
    assert_eq!(Frame::decode(&header(TAGGED_OFFER, 0, 0)), Err("a damaged offer"));
    assert_eq!(
        Frame::decode(&header(ACTIVE, 1, 0)),
        Err("an active message with an overlong header")
    );
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_bytes_give_an_error_or_a_frame_of_their_length(
        kind in 0..40u8, extra in 0..300usize, value: u64, shift in 0..64u32, len in 0..320usize,
    ) {
        let input = [&header(kind, extra, value >> shift)[..], &vec![1; len]].concat();
        if let Ok(frame) = Frame::decode(&input) {
            prop_assert_eq!(bytes(&frame).len(), input.len());
        }
    }
}
