//! The conformance suite through libibverbs, on Soft-RoCE in the guest.

mod wire;

use std::process::Command;
use std::sync::LazyLock;

use bellpull_tests::guest::Guest;

pub use wire::{Card, Wire};

/// With this set, the rig's cards are Soft-RoCE devices.
const SWITCH: &str = "BELLPULL_TEST_ON_SOFT_ROCE";

/// Parts of the names of the cases that only the model can stage.
const MODEL_ONLY: &[&str] = &[
    // A card that fails or refuses, or that is stopped between two packets.
    "a_card_that_fails",
    "a_completion_queue_that_fails",
    "memory_that_cannot_be_registered",
    "in_the_middle_of_a_frame",
    "lost_at_any_stage",
    // InfiniBand, or a card with a small largest message.
    "different_link_layers",
    "a_partition_is_found_by_value",
    "address_has_moved",
    "more_requests_than_a_ring_holds",
    "a_small_largest_request",
    // They read the model's counters or its capture, or name one.
    "take_no_firmware_command",
    "open_and_close_cycles",
    "connections_that_come_and_go",
    "an_idle_peer_costs",
    "an_all_to_all_start",
    "the_traffic_class",
    "no_key_outlives",
    "a_real_access_error",
    "opened_by_name",
    // They count to the packet, or expect indirect keys.
    "counters::",
    "logs::",
    // Too much for an emulator.
    "three_hundred_peers",
    "the_steady_state",
    // The stand-in's GPU memory is open to the model alone.
    "gpu::",
];

/// Parts of the names of the cases that every run has time for.
const QUICK: &[&str] = &[
    "that_waits_on_it_within_10_s::rc",
    "a_close_returns_within_5_s",
    "a_close_meets_its_deadline",
    "a_call_to_a_silent_worker",
    "a_fabric_that_carries_nothing",
    "a_vanished_peer",
    "a_sleeper_wakes",
    "a_flush_ends_only",
    "messages_of_all_kinds_are_matched",
    "a_handler_may_wait",
    "a_send_is_either_cancelled",
    "a_put_is_there_before",
    "atomics_from_several",
    "gets_and_atomics_among_puts_and_messages_are_right_on_a_lossy_wire::rc",
];

pub fn is_in_use() -> bool {
    static IS_SET: LazyLock<bool> = LazyLock::new(|| std::env::var_os(SWITCH).is_some());
    *IS_SET
}

fn is_among(parts: &[&str], name: &str) -> bool {
    parts.iter().any(|part| name.contains(part))
}

/// Runs this binary in the guest, for the quick cases on RC and UD or for the others.
fn run(is_quick: bool, seconds: u32) {
    let this = std::env::current_exe().unwrap();
    let list = String::from_utf8(Command::new(&this).arg("--list").output().unwrap().stdout);
    let list = list.unwrap();
    for part in MODEL_ONLY.iter().chain(QUICK) {
        assert!(list.contains(part), "no case is named {part}");
    }
    let cases = Vec::from_iter(
        (list.lines().filter_map(|line| line.strip_suffix(": test")))
            .filter(|name| name.ends_with("::rc") || name.ends_with("::ud"))
            .filter(|name| !is_among(MODEL_ONLY, name) && is_among(QUICK, name) == is_quick),
    );
    let switch = format!("{SWITCH}=1");
    let harness = ["env", &switch, this.to_str().unwrap(), "--test-threads=1", "--exact"];
    let guest = Guest::new().cards(0).rxe().option("--cpus=1").option("--virtual-time");
    let Some(run) = guest.timeout(seconds).run(&[&harness, &cases[..]].concat()) else { return };
    let report = String::from_utf8_lossy(&run.stdout);
    let passed = format!("ok. {} passed", cases.len());
    assert!(report.contains(&passed), "{report}\n{}", String::from_utf8_lossy(&run.stderr));
    print!("{report}");
}

#[test]
fn the_deadlines_and_each_kind_of_traffic_pass_on_soft_roce() {
    run(true, 900);
}

#[test]
#[ignore = "takes minutes"]
fn the_rest_of_the_suite_passes_on_soft_roce() {
    run(false, 3600);
}
