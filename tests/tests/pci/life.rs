//! Opening, using and closing a card that behaves.

use std::ptr::NonNull;
use std::sync::Arc;

use bellpull_driver::card::*;
use bellpull_driver::error::{Code, ErrorKind};
use bellpull_driver::format::*;
use bellpull_driver::memory::Arena;
use bellpull_model::{Fault, Kind};

use crate::rig::*;

#[test]
fn a_card_opens_works_and_closes_by_commands_alone() {
    for profile in [ROCE, INFINIBAND] {
        let (rig, memory) = (Rig::new(profile), scratch());
        let card = rig.open();
        let bare = (rig.model.live_objects(), rig.model.live_mappings());
        let objects = furnish(&card, &memory).unwrap();
        assert_eq!(rig.model.live_objects(), bare.0 + objects.len());
        objects.into_iter().rev().for_each(|object| card.destroy(object).unwrap());
        assert_eq!((rig.model.live_objects(), rig.model.live_mappings()), bare);
        drop(card);
        rig.assert_closed_in_order();
        let statistics = rig.model.statistics();
        assert_eq!(statistics.commands_refused, 0, "{profile}: {statistics:?}");
    }
}

#[test]
fn closing_destroys_what_the_user_left() {
    let (rig, memory) = (Rig::new(ROCE), scratch());
    furnish(&rig.open(), &memory).unwrap();
    rig.assert_closed_in_order();
}

#[test]
fn identity_and_capabilities_are_the_cards() {
    let card = Rig::with(ROCE, &[("log_max_msg", 20), ("log_max_cq_sz", 9)]).open();
    assert!(card.identity().to_string().contains("(ConnectX-6 Dx, firmware 22."), "{card:?}");
    let caps = card.capabilities();
    assert_eq!((caps.max_message, caps.max_cq_entries, caps.ports), (1 << 20, 512, 1));
    // The model has results big-endian until it is told otherwise.
    assert!(caps.atomics && caps.max_indirect_entries > 0, "{caps:?}");
}

#[test]
fn firmware_that_knows_no_issi_gets_the_old_srq_commands() {
    let (rig, arena) = (Rig::new("connect-ib"), Arena::new(None));
    let card = rig.open();
    let pd = card.alloc_pd().unwrap();
    let spec = SrqSpec { ring: ring(&arena, 32 << 8), pd, log_entries: 8, log_stride: 5 };
    card.destroy(card.create_srq(&spec).unwrap()).unwrap();
    let opcodes = [opcode::SET_ISSI, opcode::CREATE_RMP, opcode::CREATE_SRQ, opcode::DESTROY_SRQ];
    drop(card);
    // The other one is the placeholder that QPs without an SRQ name.
    assert_eq!(opcodes.map(|opcode| rig.sent(opcode).len()), [0, 0, 2, 2]);
    rig.assert_closed_in_order();
}

#[test]
fn a_region_of_six_gibibytes_registers_with_a_few_large_pages() {
    let len = (6 << 30) + 12_345;
    let memory = memmap2::MmapOptions::new().len(len + 1).no_reserve_swap().map_anon().unwrap();
    let region = NonNull::from(&memory[1..]);
    let rig = Rig::new(ROCE);
    let card = rig.open();
    // SAFETY: the memory outlives the card.
    unsafe { card.register(card.alloc_pd().unwrap(), region, ALL) }.unwrap();
    let input = &rig.sent(opcode::CREATE_MKEY)[0];
    assert!(create_mkey_in::KLM_PAS_MTT.of(input).len() <= size_of::<[u64; 8]>());
    let context = create_mkey_in::MEMORY_KEY_MKEY_ENTRY.of(input);
    let range = (mkc::START_ADDR.get(context), mkc::LEN.get(context));
    assert_eq!(range, (region.addr().get() as u64, len as u64));
}

#[test]
fn a_ring_stays_until_its_queue_is_destroyed() {
    let rig = Rig::new(ROCE);
    let card = rig.open();
    let spec = cq_spec(&Arena::new(None), card.alloc_uar(Doorbell::BlueFlame).unwrap().object);
    let (cq, memory) = (card.create_cq(&spec).unwrap(), Arc::downgrade(&spec.ring.memory));
    drop(spec);
    rig.model.inject(Fault::Refuse(opcode::DESTROY_CQ));
    assert!(card.destroy(cq).is_err());
    assert!(memory.upgrade().is_some());
    rig.model.clear_faults();
    card.destroy(cq).unwrap();
    assert!(memory.upgrade().is_none());
}

#[test]
fn a_size_over_a_capability_is_refused_in_words_and_costs_nothing() {
    let rig = Rig::with(ROCE, &[("log_max_cq_sz", 5)]);
    let card = rig.open();
    let spec = cq_spec(&Arena::new(None), card.alloc_uar(Doorbell::NonCached).unwrap().object);
    let error = card.create_cq(&spec).unwrap_err();
    assert!(matches!(error.code(), Some(Code::Command { status: cmd_status::BAD_PARAM_ERR, .. })));
    let start = format!("{}: CREATE_CQ refused: bad parameter (status 0x3, ", card.identity());
    assert!(error.to_string().starts_with(&start), "{error}");
    assert_eq!(Arc::strong_count(&spec.ring.memory), 1);
    drop(card);
    rig.assert_closed_in_order();
}

#[test]
fn bad_handles_and_regions_never_reach_firmware() {
    let (rig, memory) = (Rig::new(ROCE), scratch());
    let card = rig.open();
    let (pd, stale) = (card.alloc_pd().unwrap(), card.alloc_pd().unwrap());
    card.destroy(stale).unwrap();
    let number =
        eqc::UAR_PAGE.get(create_eq_in::EQ_CONTEXT_ENTRY.of(&rig.sent(opcode::CREATE_EQ)[0]));
    let before = rig.model.statistics().commands;

    let invalid = ErrorKind::InvalidInput;
    assert_error(card.destroy(stale), invalid, "no live Pd");
    assert_error(card.destroy(Object { kind: ObjectKind::Uar, number }), invalid, "no live Uar");
    assert_error(card.fail_qp(pd), invalid, "no live Qp");
    assert_error(card.create_indirect_key(pd, 0), invalid, "entries, not 0");
    assert_error(card.port(2), ErrorKind::NotFound, "no port 2");
    let start = memory.memory.as_ptr();
    for (len, access, words) in [
        (0, ALL, "no region"),
        (usize::MAX, ALL, "no region"),
        (8, Access { local_write: false, ..ALL }, "local writes"),
    ] {
        // SAFETY: none of these makes a key.
        let key = unsafe { card.register(pd, NonNull::slice_from_raw_parts(start, len), access) };
        assert_error(key, invalid, words);
    }
    assert_eq!(rig.model.statistics().commands, before);
}

/// Q7, for events.
#[test]
fn a_failed_queue_pair_is_reported_unless_it_is_gone_by_then() {
    let (rig, memory) = (Rig::new(ROCE), scratch());
    let card = rig.open();
    let [kept, gone] = [(); 2].map(|()| *furnish(&card, &memory).unwrap().last().unwrap());
    [kept, gone].into_iter().for_each(|qp| card.fail_qp(qp).unwrap());
    while rig.model.turn() {}
    card.destroy(gone).unwrap();
    let events: Vec<Event> = std::iter::from_fn(|| card.poll_event()).collect();
    assert_eq!(events, [Event::LastWqeReached { qpn: kept.number }]);
}

#[test]
fn commands_from_many_threads_wrap_the_token_and_the_event_ring() {
    let rig = Rig::with(ROCE, &[("log_max_eq_sz", 8)]);
    let card = rig.open();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..500).for_each(|_| card.destroy(card.alloc_pd().unwrap()).unwrap()));
        }
    });
    assert_eq!((rig.sent(opcode::DEALLOC_PD).len(), rig.model.live(Kind::Pd)), (2000, 0));
    rig.model.with_device(|device| device.set_cable(false));
    assert_eq!(card.poll_event(), Some(Event::PortChanged { port: 1 }));
}
