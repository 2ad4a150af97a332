//! An entry to every parser of bytes from a peer, for fuzzers. No part of the API.
//!
//! Each panics only if what it accepted does not come back the same from its own encoding, or if
//! UD's receiver does not give all of its budget back.

use std::time::{Duration, Instant};

use zerocopy::FromBytes;

use crate::logic::frame::Frame;
use crate::logic::greeting::Greeting;
use crate::logic::notice::Notice;
use crate::logic::random::Random;
use crate::logic::reliable::{ACK, Header, Receiver, RoundTrip, Sender};
use crate::logic::spares::Spares;

pub fn frame(bytes: &[u8]) {
    if let Ok(frame) = Frame::decode(bytes) {
        let (header, [first, second]) = frame.encode();
        assert_eq!(Frame::decode(&[&header, first, second].concat()), Ok(frame));
    }
}

pub fn greeting(bytes: &[u8]) {
    match Greeting::decode(bytes) {
        Ok(Some((Greeting::Refusal(_), len))) => assert!(len <= bytes.len()),
        Ok(Some((greeting, _))) => {
            if let Greeting::Details(details) = &greeting {
                let _ = details.contact.check();
            }
            assert_eq!(
                Greeting::decode(&greeting.encode()).ok().flatten().map(|it| it.0),
                Some(greeting)
            );
        }
        _ => {}
    }
}

pub fn notice(bytes: &[u8]) {
    if let Some(notice) = Notice::decode(bytes) {
        match notice {
            Notice::Call(it) | Notice::Answer(it) => _ = it.contact.check(),
            Notice::Ping(ping) => _ = ping.reach.queue(),
            _ => {}
        }
        assert_eq!(Notice::decode(&notice.encode()), Some(notice));
    }
}

/// Gives both halves of reliable UD a series of packets, each after a byte that is its length.
pub fn packets(mut bytes: &[u8]) {
    const BUDGET: usize = 4096;
    let (mut sender, mut receiver) = (Sender::default(), Receiver::default());
    let (mut spares, mut random, mut budget) = (Spares::new(1 << 16), Random::new(Some(0)), BUDGET);
    let mut now = Instant::now();
    sender.start(0, RoundTrip::default());
    while let Some((packet, rest)) =
        bytes.split_first().and_then(|(&len, rest)| rest.split_at_checked(len.into()))
    {
        bytes = rest;
        if sender.has_room() {
            sender.push([packet], 50, false, &mut spares);
        }
        let _ =
            sender.transmit(
                |sequence, _, _| {
                    if sequence as usize % 7 == packet.len() { Err(()) } else { Ok(()) }
                },
            );
        now += Duration::from_millis(packet.len() as u64 % 32);
        sender.tick(now, &mut random);
        let Ok((header, body)) = Header::read_from_prefix(packet) else { continue };
        sender.on_ack(header.ack.get(), header.held(body), &mut spares);
        if header.flags.get() & ACK == 0 {
            receiver.accept(
                header.sequence.get(),
                header.flags.get(),
                body,
                &mut budget,
                &mut spares,
            );
            while receiver.catch_up(&mut budget, &mut spares).is_some() {}
        }
    }
    receiver.clear(&mut budget);
    assert_eq!(budget, BUDGET);
}
