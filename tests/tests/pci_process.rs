//! What a PCI card does to its process. One test runs it all: counting descriptors and forking
//! both need a process in which nothing else goes on.

use std::fs;

use bellpull::raw::Device;
use bellpull_driver::card::Card;
use bellpull_driver::pci::{PciCard, Settings};
use bellpull_model::{Fabric, Model, Profile};
use bellpull_tests::process::{in_a_child, open_descriptors};
use bellpull_tests::sleeping::{self, Sleeper};

fn open(model: &Model) -> PciCard {
    PciCard::open(model.function(), &Settings::default()).unwrap()
}

/// Descriptors, and mappings of this process.
fn census() -> (usize, usize) {
    (open_descriptors(), fs::read_to_string("/proc/self/maps").unwrap().lines().count())
}

/// F4.
fn a_thousand_cycles_leave_everything_flat(model: &Model) {
    let cycle = || {
        let card = open(model);
        card.create_indirect_key(card.alloc_pd().unwrap(), 1).unwrap();
    };
    cycle();
    let before = census();
    (0..1000).for_each(|_| cycle());
    assert_eq!(census(), before);
    assert_eq!((model.live_objects(), model.statistics().objects_abandoned), (0, 0));
    assert_eq!((model.live_mappings(), model.mappings_abandoned()), (0, 0));
}

/// M6.
fn a_forked_child_sends_no_command(model: &Model) {
    let mut card = Some(open(model));
    let commands = model.statistics().commands;
    in_a_child(|| {
        let is_refused = |card: PciCard| card.alloc_pd().is_err() && card.poll_event().is_none();
        card.take().is_some_and(is_refused) && model.statistics().commands == commands
    });
    card.unwrap().alloc_pd().unwrap();
}

fn events_leave_descriptors_flat(model: &Model) {
    let before = open_descriptors();
    for _ in 0..20 {
        let device = Device::builder().open_card(Box::new(open(model))).unwrap();
        sleeping::descriptors_stay_flat(&device, 10);
    }
    assert_eq!(open_descriptors(), before);
    assert_eq!((model.statistics().objects_abandoned, model.mappings_abandoned()), (0, 0));
}

/// M6.
fn a_forked_child_takes_no_event(model: &Model) {
    let mut queue = Sleeper::new(&Device::builder().open_card(Box::new(open(model))).unwrap());
    queue.arm();
    queue.complete();
    in_a_child(|| {
        queue.cq.clear_events();
        queue.cq.arm().is_err()
    });
    queue.wake();
}

#[test]
fn a_card_leaks_nothing_and_is_not_disturbed_by_a_fork() {
    let model = Model::builder(Profile::load("connectx-6-dx").unwrap()).wire(Fabric::new());
    let model = model.build().unwrap();
    a_thousand_cycles_leave_everything_flat(&model);
    a_forked_child_sends_no_command(&model);
    events_leave_descriptors_flat(&model);
    a_forked_child_takes_no_event(&model);

    let is_noticed = std::panic::catch_unwind(|| in_a_child(|| panic!("on purpose"))).is_err();
    assert!(is_noticed, "a panic in a child would pass for a success");
}
