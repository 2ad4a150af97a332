//! What a PCI card does to its process. One test runs it all: counting descriptors and forking
//! both need a process in which nothing else goes on.

use std::fs;

use bellpull_driver::card::Card;
use bellpull_driver::pci::{PciCard, Settings};
use bellpull_model::{Fabric, Model, Profile};

fn open(model: &Model) -> PciCard {
    PciCard::open(model.function(), &Settings::default()).unwrap()
}

/// Descriptors, and mappings of this process.
fn census() -> (usize, usize) {
    let descriptors = fs::read_dir("/proc/self/fd").unwrap().count();
    (descriptors, fs::read_to_string("/proc/self/maps").unwrap().lines().count())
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
    let card = open(model);
    let commands = model.statistics().commands;
    // SAFETY: the only other thread is the harness's, which waits for this one and holds no lock.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let refused = card.alloc_pd().is_err() && card.poll_event().is_none();
        drop(card);
        let silent = model.statistics().commands == commands;
        // SAFETY: the child ends here, without running the harness's code.
        unsafe { libc::_exit(i32::from(!(refused && silent))) };
    }
    let mut status = -1;
    // SAFETY: the pointer is to a live integer.
    assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
    assert_eq!(status, 0);
    card.alloc_pd().unwrap();
}

#[test]
fn a_card_leaks_nothing_and_is_not_disturbed_by_a_fork() {
    let model = Model::builder(Profile::load("connectx-6-dx").unwrap()).wire(Fabric::new());
    let model = model.build().unwrap();
    a_thousand_cycles_leave_everything_flat(&model);
    a_forked_child_sends_no_command(&model);
}
