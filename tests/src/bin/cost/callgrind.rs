//! Running a program under callgrind, and reading what each `cost_ROW` function took.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::process::Command;

/// Instructions for one call, with all that it calls, by row.
pub type Counts = BTreeMap<String, f64>;

pub fn count(command: &[&OsStr]) -> Result<Counts, String> {
    let profile = tempfile::NamedTempFile::new().map_err(|error| error.to_string())?;
    let mut valgrind =
        Command::new(std::env::var_os("BELLPULL_VALGRIND").unwrap_or("valgrind".into()));
    valgrind.args(["--tool=callgrind", "--quiet", "--compress-strings=no", "--compress-pos=no"]);
    valgrind.arg(format!("--callgrind-out-file={}", profile.path().display())).args(command);
    let status = valgrind
        .stdout(std::io::stderr())
        .status()
        .map_err(|error| format!("valgrind: {error}"))?;
    if !status.success() {
        return Err(format!("{command:?} under callgrind: {status}"));
    }
    Ok(parse(&std::fs::read_to_string(profile.path()).map_err(|error| error.to_string())?))
}

/// A call is three lines: the callee, the number of calls, and a position with their whole cost.
fn parse(profile: &str) -> Counts {
    let number = |line: &str, field| line.split(' ').nth(field)?.parse::<f64>().ok();
    let mut totals = BTreeMap::<_, (f64, f64)>::new();
    for [callee, calls, cost] in profile.lines().collect::<Vec<_>>().array_windows() {
        let row = callee.strip_prefix("cfn=cost_");
        let calls = calls.strip_prefix("calls=").and_then(|line| number(line, 0));
        if let (Some(row), Some(calls), Some(cost)) = (row, calls, number(cost, 1)) {
            let total = totals.entry(row.to_string()).or_default();
            *total = (total.0 + cost, total.1 + calls);
        }
    }
    totals
        .into_iter()
        .map(|(row, (cost, calls))| (row, (cost / calls * 10.0).round() / 10.0))
        .collect()
}

#[test]
fn calls_from_several_places_are_averaged_and_other_functions_ignored() {
    let profile = "cfn=cost_send\ncalls=3 9\n12 30\ncfn=other\ncalls=1 9\n1 500\ncfn=cost_send\ncalls=1 9\n14 20\n";
    assert_eq!(parse(profile), Counts::from([("send".into(), 12.5)]));
}
