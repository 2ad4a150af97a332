//! rdma-core's own test suite, on the stock kernel and libmlx5, on the model.

use std::collections::BTreeSet;

use bellpull_tests::guest::Guest;
use bellpull_tests::needs::{checkout, fetched};

const SKIPS: &str = include_str!("../../guest/pyverbs/skips.txt");

/// Runs the suite, and checks that it skips exactly the listed tests and passes all others.
fn run_suite(profile: &str, gid: u32) {
    let Some(scapy) = fetched("scapy") else { return };
    let path = format!("PYTHONPATH={}", scapy.display());
    let gid = format!("--gid={gid}");
    let runner = checkout().join("tests/guest/pyverbs/suite.py").display().to_string();
    let command = ["env", &path, "python3.11", &runner, "--dev=mlx5_0", &gid];
    // For root the suite also makes raw packet QPs, and the model carries no Ethernet frames.
    let guest = Guest::new().profile(profile).user().option("--cpus=1").timeout(900);
    let Some(output) = guest.run(&command) else { return };
    let [report, tracebacks] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    let with = |outcome: &'static str| -> BTreeSet<_> {
        report.lines().filter_map(|line| line.strip_prefix(outcome)?.split('\t').next()).collect()
    };
    let (passed, skipped, failed) = (with("pass\t"), with("skip\t"), with("fail\t"));
    assert!(output.status.success() && failed.is_empty(), "{failed:#?}\n{tracebacks}");

    let listed: BTreeSet<_> = SKIPS
        .lines()
        .filter_map(|line| line.split_once(' '))
        .filter_map(|(on, test)| (on == "both" || on == profile).then_some(test))
        .collect();
    let difference: Vec<_> = skipped.symmetric_difference(&listed).collect();
    assert!(difference.is_empty(), "skipped or in skips.txt, and not both: {difference:#?}");
    println!("{profile}: {} passed, {} skipped", passed.len(), skipped.len());
    assert!(passed.len() >= 80);
}

#[test]
fn the_suite_passes_on_infiniband() {
    run_suite("connectx-6", 0);
}

#[test]
fn the_suite_passes_on_roce() {
    run_suite("connectx-6-dx", 3);
}
