//! Each command of a card's life hanging or refused, and each mapping failing.

use std::sync::Arc;
use std::time::Duration;

use bellpull_driver::card::*;
use bellpull_driver::command::Request;
use bellpull_driver::error::{Code, ErrorKind, Result};
use bellpull_driver::format::*;
use bellpull_driver::memory::Arena;
use bellpull_driver::pci::Settings;
use bellpull_model::{Fault, Kind};

use crate::rig::*;

/// Every command of opening, furnishing and closing a card, and how many come before the close.
fn rehearse(profile: &str) -> (Vec<Request>, usize) {
    let (rig, memory) = (Rig::new(profile), scratch());
    let card = rig.open();
    furnish(&card, &memory).unwrap();
    let set_up = rig.bench().commands.len();
    drop(card);
    let commands = rig.bench().commands.iter().map(|(request, _)| request.clone()).collect();
    (commands, set_up)
}

/// C6.
#[test]
fn whichever_command_hangs_is_a_time_out_and_its_late_answer_harms_nothing() {
    let settings = Settings { command_timeout: Duration::from_millis(2), ..quick() };
    for profile in [ROCE, INFINIBAND] {
        let (commands, set_up) = rehearse(profile);
        for (nth, command) in commands.iter().enumerate() {
            let (rig, memory) = (Rig::new(profile), scratch());
            rig.model.hold_command(nth as u64);
            let outcome = rig.try_open(&settings).and_then(|card| {
                furnish(&card, &memory).inspect_err(|_| {
                    // The answer comes in the middle of the next command.
                    let model = rig.model.clone();
                    rig.bench().before_command =
                        Some(Box::new(move || _ = model.answer_held_commands()));
                    furnish(&card, &memory).unwrap();
                })
            });
            if nth < set_up {
                let words = format!("{} timed out", command.name());
                assert_error(outcome, ErrorKind::TimedOut, &words);
            }
            assert_eq!(rig.bench().resets, 1, "{profile}: command {nth}");
            rig.assert_all_freed();
        }
    }
}

/// Whether the driver has another way when firmware refuses this command.
fn can_do_without(command: &Request) -> bool {
    let input = &command.input;
    match command.opcode() {
        opcode::QUERY_ROCE_ADDRESS | opcode::SET_L2_TABLE_ENTRY => true,
        opcode::QUERY_HCA_VPORT_GID | opcode::QUERY_HCA_VPORT_PKEY => true,
        opcode::ACCESS_REG => access_register_in::REGISTER_ID.get(input) == register_id::PAOS,
        opcode::MODIFY_NIC_VPORT_CONTEXT => modify_nic_vport_field_select::ADDRESSES_LIST
            .is_set(modify_nic_vport_context_in::FIELD_SELECT.of(input)),
        _ => false,
    }
}

/// C7.
#[test]
fn whichever_command_is_refused_is_named_and_closing_frees_all() {
    for profile in [ROCE, INFINIBAND] {
        let (commands, set_up) = rehearse(profile);
        for (nth, command) in commands.iter().enumerate() {
            let (rig, memory) = (Rig::new(profile), scratch());
            let (model, opcode) = (rig.model.clone(), command.opcode());
            rig.bench().before_command = Some(Box::new(move || {
                model.clear_faults();
                if model.statistics().commands == nth as u64 {
                    model.inject(Fault::Refuse(opcode));
                }
            }));
            let outcome = rig.try_open(&quick()).and_then(|card| furnish(&card, &memory));
            rig.bench().before_command = None;
            if nth >= set_up || can_do_without(command) {
                outcome.unwrap_or_else(|error| panic!("without {}: {error}", command.name()));
                assert_eq!(rig.bench().resets, u32::from(nth >= set_up));
            } else {
                let error = outcome.expect_err(command.name());
                assert!(matches!(error.code(), Some(Code::Command { .. })), "{error}");
                let text = error.to_string();
                assert!(text.starts_with(&format!("model:{profile} (ConnectX-6")), "{text}");
                // As for Linux, a refused QUERY_ISSI means old firmware, and this one then objects.
                let name = if opcode == opcode::QUERY_ISSI { "INIT_HCA" } else { command.name() };
                assert!(text.contains(&format!("): {name} refused: ")), "{text}");
            }
            rig.assert_all_freed();
        }
    }
}

#[test]
fn whichever_mapping_fails_is_reported_and_closing_frees_all() {
    let attempt = |mappings| -> Result<()> {
        let (rig, memory) = (Rig::new(ROCE), scratch());
        rig.bench().mappings_left = Some(mappings);
        let outcome = rig.try_open(&quick()).and_then(|card| furnish(&card, &memory));
        rig.assert_all_freed();
        outcome.map(drop)
    };
    let failures: Vec<_> = (0..100).map(attempt).take_while(Result::is_err).collect();
    assert!((8..100).contains(&failures.len()));
    for failure in failures {
        assert!(
            failure.as_ref().is_err_and(|e| e.to_string().starts_with("model:")),
            "{failure:?}"
        );
        assert_error(failure, ErrorKind::Exhausted, "no more mappings");
    }
}

#[test]
fn a_create_that_times_out_keeps_its_ring_until_the_reset() {
    let rig = Rig::new(ROCE);
    let card = rig.open();
    let spec = cq_spec(&Arena::new(None), card.alloc_uar(Doorbell::NonCached).unwrap().object);
    rig.model.hold_command(0);
    assert_error(card.create_cq(&spec), ErrorKind::TimedOut, "CREATE_CQ timed out after 20ms");
    assert_eq!((rig.model.answer_held_commands(), rig.model.live(Kind::Cq)), (1, 1));
    assert_eq!(Arc::strong_count(&spec.ring.memory), 2);
    drop(card);
    assert_eq!(Arc::strong_count(&spec.ring.memory), 1);
}

#[test]
fn a_late_destroy_or_transition_never_reaches_the_next_owner_of_a_number() {
    let (rig, memory) = (Rig::new(ROCE), scratch());
    let card = rig.open();
    let rc = *furnish(&card, &memory).unwrap().last().unwrap();
    rig.model.hold_command(0);
    assert_error(card.fail_qp(rc), ErrorKind::TimedOut, "TO_ERR_QP");
    assert!(card.destroy(rc).is_err() && rig.sent(opcode::DESTROY_QP).is_empty());

    let pd = card.alloc_pd().unwrap();
    rig.model.hold_command(0);
    assert_error(card.destroy(pd), ErrorKind::TimedOut, "DEALLOC_PD");
    assert_eq!(rig.model.answer_held_commands(), 2);
    assert_error(card.destroy(pd), ErrorKind::InvalidInput, "no live Pd");
    assert_eq!(card.alloc_pd(), Ok(pd));
    drop(card);
    rig.assert_all_freed();
}

#[test]
fn a_slot_that_timed_out_is_never_used_again() {
    let rig = Rig::new(ROCE);
    let settings = Settings { command_timeout: Duration::from_millis(1), ..quick() };
    let card = rig.try_open(&settings).unwrap();
    // The last of the 32 is for pages.
    for _ in 0..31 {
        rig.model.hold_command(0);
        assert_error(card.alloc_pd(), ErrorKind::TimedOut, "ALLOC_PD");
        assert_eq!(rig.model.answer_held_commands(), 1);
    }
    assert_error(card.alloc_pd(), ErrorKind::Device, "every command slot");
    drop(card);
    rig.assert_all_freed();
}

#[test]
fn memory_that_cannot_be_unmapped_is_leaked_or_reported() {
    let (rig, memory) = (Rig::new(ROCE), scratch());
    let card = rig.open();
    let spec = cq_spec(&Arena::new(None), card.alloc_uar(Doorbell::NonCached).unwrap().object);
    let cq = card.create_cq(&spec).unwrap();
    // SAFETY: the memory outlives the card.
    let key = unsafe { card.register(card.alloc_pd().unwrap(), memory.memory.bytes(), ALL) };
    rig.bench().unmapping_fails = true;
    assert_error(card.destroy(key.unwrap()), ErrorKind::Io, "the mapping stays");
    card.destroy(cq).unwrap();
    drop(card);
    assert_eq!(Arc::strong_count(&spec.ring.memory), 2);
}
