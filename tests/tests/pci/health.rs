//! A card that dies, or never starts.

use std::mem::offset_of;
use std::time::{Duration, Instant};

use bellpull_driver::card::*;
use bellpull_driver::error::ErrorKind;
use bellpull_driver::format::*;
use bellpull_driver::pci::{PciCard, Settings};
use bellpull_model::HealthFault;

use crate::rig::*;

const FAULTS: [(HealthFault, &str); 3] = [
    (HealthFault::Stall, "health counter has not moved"),
    (HealthFault::Syndrome(health_syndrome::HW_FATAL_ERR), "hardware error (health syndrome 0x8,"),
    (HealthFault::OffBus, "all ones"),
];

const INTERVAL: Duration = Duration::from_millis(5);

/// A card with frequent checks, and the usual minute for a command.
fn watched(rig: &Rig) -> PciCard {
    rig.try_open(&Settings { health_interval: INTERVAL, ..Settings::default() }).unwrap()
}

/// The events of twenty checks.
fn watch(card: &PciCard) -> Vec<Event> {
    let poll = |_| {
        std::thread::sleep(INTERVAL);
        card.poll_event()
    };
    (0..20).filter_map(poll).collect()
}

#[test]
fn a_dead_card_is_reported_once_refuses_at_once_and_opens_again() {
    for (fault, words) in FAULTS {
        let (rig, memory) = (Rig::new(ROCE), scratch());
        let card = watched(&rig);
        furnish(&card, &memory).unwrap();
        assert_eq!(watch(&card), []);
        rig.model.fail(fault);
        let [Event::CardFailed(error)] = &watch(&card)[..] else { panic!("{fault:?} was missed") };
        assert_error::<()>(Err(error.clone()), ErrorKind::Device, words);

        let commands = rig.model.statistics().commands;
        assert_eq!(card.alloc_pd().as_ref(), Err(error));
        drop(card);
        assert_eq!((rig.model.statistics().commands, rig.bench().resets), (commands, 1));
        rig.assert_all_freed();
        furnish(&rig.open(), &memory).unwrap();
    }
}

#[test]
fn a_command_does_not_wait_out_its_time_on_a_dead_card() {
    for (fault, words) in FAULTS {
        let rig = Rig::new(ROCE);
        let (card, start) = (watched(&rig), Instant::now());
        rig.model.fail(fault);
        assert_error(card.alloc_pd(), ErrorKind::Device, words);
        assert!(start.elapsed() < Duration::from_secs(20));
    }
}

#[test]
fn a_syndrome_is_fatal_only_if_firmware_stops_or_wants_a_reset() {
    let rig = Rig::new(ROCE);
    let card = watched(&rig);
    let word = |member| offset_of!(InitSeg, health) + member / 4 * 4;
    let hot = u32::from(health_syndrome::HIGH_TEMP_ERR) << 16;
    rig.bench().registers.insert(word(offset_of!(HealthBuffer, synd)), hot);
    assert_eq!(watch(&card), []);
    rig.bench().registers.insert(word(offset_of!(HealthBuffer, rfr_severity)), 1 << 31);
    let [Event::CardFailed(error)] = &watch(&card)[..] else { panic!("the request was missed") };
    assert!(error.to_string().contains("asks to be reset: the card is too hot"), "{error}");
}

#[test]
fn an_init_segment_that_we_cannot_use_fails_the_open_in_words() {
    use initial_seg::*;
    for (field, word, kind, words) in [
        (INITIALIZING, 1 << 31, ErrorKind::TimedOut, "still initialising"),
        (INITIALIZING, u32::MAX, ErrorKind::Device, "all ones"),
        (CMD_INTERFACE_REV, 6 << 16, ErrorKind::Unsupported, "revision 6"),
        (LOG_CMDQ_SIZE, 0x66, ErrorKind::Device, "64 command slots of 64 bytes"),
        (LOG_CMDQ_SIZE, 0x55, ErrorKind::Device, "32 command slots of 32 bytes"),
        (LOG_CMDQ_SIZE, 0x5f, ErrorKind::Device, "32 command slots of 32768 bytes"),
    ] {
        let rig = Rig::new(ROCE);
        rig.bench().registers.insert(field.word_offset(), word);
        assert_error(rig.try_open(&quick()), kind, words);
        assert_eq!(rig.model.statistics().commands, 0);
        rig.assert_all_freed();
    }
}
