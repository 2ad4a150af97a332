//! Firmware's requests for pages while the card runs.

use bellpull_driver::card::*;
use bellpull_driver::error::{ErrorKind, Result};
use bellpull_driver::format::*;
use bellpull_driver::memory::Arena;
use bellpull_driver::pci::PciCard;
use bellpull_model::Fault;

use crate::rig::*;

/// The model asks for pages at each multiple of this, and holds the command until they come.
const QUEUES_PER_STEP: usize = 256;

fn make_queues(card: &PciCard, count: usize) -> Result<Vec<Object>> {
    let (arena, uar) = (Arena::new(None), card.alloc_uar(Doorbell::NonCached)?.object);
    (0..count).map(|_| card.create_cq(&cq_spec(&arena, uar))).collect()
}

fn count(rig: &Rig, op_mod: u32) -> usize {
    rig.sent_as(opcode::MANAGE_PAGES, op_mod).len()
}

#[test]
fn pages_are_given_while_a_command_waits_and_taken_back_when_offered() {
    let rig = Rig::new(ROCE);
    let card = rig.open();
    let at_start = count(&rig, manage_pages_op::ALLOCATION_SUCCESS);
    let queues = make_queues(&card, 4 * QUEUES_PER_STEP + 1).unwrap();
    assert_eq!(count(&rig, manage_pages_op::ALLOCATION_SUCCESS), at_start + 4);
    assert_eq!(count(&rig, manage_pages_op::HCA_RETURN_PAGES), 0);
    queues.into_iter().for_each(|queue| card.destroy(queue).unwrap());
    assert!(count(&rig, manage_pages_op::HCA_RETURN_PAGES) >= 3);
    drop(card);
    rig.assert_closed_in_order();
}

#[test]
fn a_page_command_that_hangs_fails_the_command_that_needed_it() {
    let rig = Rig::new(ROCE);
    let card = rig.open();
    rig.model.inject(Fault::Hang(opcode::MANAGE_PAGES));
    assert_error(
        make_queues(&card, QUEUES_PER_STEP + 1),
        ErrorKind::TimedOut,
        "CREATE_CQ timed out",
    );
    std::thread::sleep(quick().command_timeout);
    assert_eq!(card.poll_event(), None);

    // Firmware now takes the pages and makes the queue, long after we gave up on both.
    rig.model.clear_faults();
    rig.model.answer_held_commands();
    make_queues(&card, QUEUES_PER_STEP).unwrap();
    drop(card);
    assert_eq!(rig.bench().resets, 1);
    rig.assert_all_freed();
}

#[test]
fn a_wish_that_the_host_cannot_grant_is_declined() {
    let rig = Rig::new(ROCE);
    let card = rig.open();
    rig.model.with_device(|device| device.page_event(i32::MAX));
    assert_eq!(card.poll_event(), None);
    rig.bench().mappings_left = Some(1);
    rig.model.with_device(|device| device.page_event(2000));
    assert_eq!(card.poll_event(), None);
    assert_eq!(count(&rig, manage_pages_op::ALLOCATION_FAIL), 2);
    rig.bench().mappings_left = None;
    drop(card);
    rig.assert_closed_in_order();
}

#[test]
fn many_pages_go_in_one_long_command_and_their_memory_is_freed_on_return() {
    let rig = Rig::new(ROCE);
    let card = rig.open();
    let mappings = rig.model.live_mappings();
    rig.model.with_device(|device| device.page_event(5000));
    assert_eq!(card.poll_event(), None);
    let given = rig.sent_as(opcode::MANAGE_PAGES, manage_pages_op::ALLOCATION_SUCCESS);
    assert_eq!(manage_pages_in::PAS.count(given.last().unwrap()), 5000);
    assert!(rig.model.live_mappings() >= mappings + 9);
    rig.model.with_device(|device| device.page_event(i32::MIN));
    assert_eq!(card.poll_event(), None);
    // The model returns its highest addresses, so what it keeps may span two chunks.
    assert!(rig.model.live_mappings() <= mappings + 1);
    drop(card);
    rig.assert_closed_in_order();
}
