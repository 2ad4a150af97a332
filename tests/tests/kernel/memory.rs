//! The registration cache where the kernel pins the pages, so that a stale key moves stale bytes.

use std::process::Command;
use std::time::Duration;

use bellpull::raw::Access;
use bellpull::{Context, Endpoint, ErrorKind, State, Transport, Worker};
use bellpull_tests::process::in_a_child;
use bellpull_tests::unmapping::{Ends, LEN, Mapping, device};

use super::limits::set_locked_limit;
use super::support::*;

fn connected() -> ([Worker; 2], Endpoint) {
    let settings = Context::builder().transports([Transport::Rc]).helper_thread(false);
    let settings = settings.connect_timeout(Duration::from_secs(60));
    let open = |card| settings.clone().device(card).open().unwrap().worker().unwrap();
    let [mut a, mut b] = CARDS.map(open);
    let (ours, theirs) = a.join(&mut b).unwrap();
    eventually("connection", || {
        _ = a.progress() | b.progress();
        ([a.state(ours), b.state(theirs)].map(Result::unwrap) == [State::Open; 2]).then_some(())
    });
    ([a, b], ours)
}

fn with_ends(test: impl FnOnce(&mut Ends<'_>)) {
    let (mut workers, endpoint) = connected();
    device(&workers[0]).check_cache().unwrap();
    test(&mut Ends::new(workers.each_mut(), endpoint));
}

/// M2
#[test]
#[ignore = "runs in the guest"]
fn the_peer_gets_the_new_bytes_after_any_change_of_pages_on_roce() {
    with_ends(|ends| ends.every_change());
}

/// M1
#[test]
#[ignore = "runs in the guest"]
fn a_vector_at_a_freed_ones_address_never_gets_its_key() {
    with_ends(|ends| ends.freed_and_allocated_again());
}

/// M1
#[test]
#[ignore = "runs in the guest"]
fn an_address_that_another_thread_is_unmapping_never_gets_its_old_key_on_roce() {
    with_ends(|ends| ends.addresses_reused_while_being_unmapped(12));
}

/// M1 and M2
#[test]
#[ignore = "runs in the guest"]
fn no_key_outlives_its_pages_on_infiniband() {
    with_ends(|ends| {
        ends.every_change();
        ends.freed_and_allocated_again();
        ends.addresses_reused_while_being_unmapped(6);
    });
}

/// The report of one of the tests above, run again under a kernel that lacks something.
fn rerun(test: &str, lacks: &str) -> String {
    let mut again = Command::new(std::env::current_exe().unwrap());
    let output = again.args(["--ignored", test]).env("KERNEL_LACKS", lacks).output().unwrap();
    String::from_utf8_lossy(&output.stdout).into_owned()
}

#[test]
#[ignore = "runs in the guest"]
fn with_invalidation_taken_out_these_tests_fail_on_roce() {
    const RACE: &str = "an_address_that_another_thread";
    const BOTH: &str = "unmap-events confirmation";
    for (test, lacks, words) in [
        ("the_peer_gets_the_new_bytes", BOTH, "(Munmap, 0)"),
        ("a_vector_at_a_freed", BOTH, "a vector"),
        (RACE, BOTH, "a reused address"),
        // Neither half is enough alone.
        ("the_peer_gets_the_new_bytes", "unmap-events", "DontUnmap, 0)"),
        (RACE, "confirmation prompt-reads", "a reused address"),
    ] {
        assert_says(rerun(test, lacks), &["1 failed", words, "the receiver has stale bytes"]);
    }
    assert_says(rerun(RACE, "prompt-reads"), &["ok. 1 passed"]);

    let compat = "bellpull compat --only memory.cache.munmap,memory.cache.threads";
    let report = shell(&format!("! KERNEL_LACKS='{BOTH}' {compat}"));
    assert_eq!(report.matches("the card read other bytes").count(), 2, "{report}");
}

#[test]
#[ignore = "runs in the guest"]
fn the_limit_holds_for_a_card_that_is_not_named_on_roce() {
    let context = Context::builder().cache_limit(LEN).open().unwrap();
    assert_eq!(context.device().unwrap().cache_statistics().limit, LEN);
}

fn pinned() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmPin:")).unwrap();
    line.split_whitespace().next().unwrap().parse::<u64>().unwrap() << 10
}

/// M4 and M5
#[test]
#[ignore = "runs in the guest"]
fn the_cache_gives_way_under_the_locked_memory_limit_which_is_named_if_that_is_not_enough_on_roce()
{
    set_locked_limit(8 << 20);
    let modest = bellpull::raw::Device::open(CARDS[0]).unwrap().cache_statistics().limit;
    set_locked_limit(libc::RLIM_INFINITY);
    assert_eq!(modest, 2 << 20);

    let worker = Context::open(CARDS[0]).unwrap().worker().unwrap();
    let (context, card) = (worker.context(), device(&worker));
    let mappings = [(); 4].map(|()| Mapping::new());
    let register = |nth: usize| {
        let mut buffer = mappings[nth].buffer();
        context.register(&mut buffer).map(|()| buffer)
    };
    let limit = pinned() + 2 * LEN as u64;
    set_locked_limit(limit);
    (0..3).for_each(|nth| drop(register(nth).unwrap()));
    let own = card.alloc(2 * LEN, Access::LOCAL).map(drop);
    let held = [register(0), register(1)];
    let refused = register(3);
    set_locked_limit(libc::RLIM_INFINITY);
    assert!(own.is_ok() && held.iter().all(Result::is_ok), "{own:?} {held:?}");
    let (error, counts) = (refused.unwrap_err(), card.cache_statistics());
    assert_eq!((error.kind(), counts.evictions, counts.regions), (ErrorKind::Exhausted, 3, 2));
    assert_says(
        error,
        &[&format!("limit is {limit} bytes"), &format!("needs {LEN} more"), "ulimit -l"],
    );

    // The helper thread unpins what has been unmapped, with no further call.
    drop(held);
    drop(mappings);
    eventually("unpinning", || (pinned() == limit - 2 * LEN as u64).then_some(()));
}

/// M6
#[test]
#[ignore = "runs in the guest"]
fn a_forked_child_leaves_its_parents_cache_alone_and_gets_one_of_its_own_on_roce() {
    let (mut workers, endpoint) = connected();
    let mut mappings = [Mapping::new(), Mapping::new()];
    Ends::new(workers.each_mut(), endpoint)
        .cross(mappings.each_ref().map(Mapping::buffer), "first");
    let mut held = Some(mappings[0].buffer());
    workers[0].context().register(held.as_mut().unwrap()).unwrap();
    let mut workers = Some(workers);
    in_a_child(|| {
        let workers = workers.take().unwrap();
        let inherited = workers[1].context().register(&mut mappings[1].buffer());
        device(&workers[1]).clear_cache();
        drop((held.take(), workers));

        let own = Context::open(CARDS[0]).unwrap().worker().unwrap();
        (0..2).for_each(|_| own.context().register(&mut mappings[0].buffer()).unwrap());
        mappings[0].change(bellpull_tests::unmapping::Change::DontNeed);
        own.context().register(&mut mappings[0].buffer()).unwrap();
        let counts = device(&own).cache_statistics();
        inherited.is_err_and(|error| error.to_string().contains("fork"))
            && (counts.hits, counts.invalidations) == (1, 1)
    });
    let mut ends = Ends::new(workers.as_mut().unwrap().each_mut(), endpoint);
    // Another length, since these ends would send the same pattern again.
    ends.cross([mappings[0].part(8, LEN / 2), mappings[1].buffer()], "after the fork");
    assert_eq!(ends.statistics().map(|counts| counts.misses), [1, 1]);
    drop(held);
}
