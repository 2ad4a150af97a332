//! `bellpull compat` as a user runs it, on the model.

mod faults;
mod gpu;
mod peers;
mod reports;
mod sound;

use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

const MODEL: &str = "--device=model:connectx-6-dx";

fn command(args: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_bellpull"));
    command.arg("compat").args(args.split_whitespace());
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// The exit status, and the one object on standard output.
fn finish(child: Child) -> (i32, Value) {
    let output = child.wait_with_output().unwrap();
    let object = serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|error| panic!("{error}: {output:?}"));
    (output.status.code().unwrap(), object)
}

fn json(args: &str) -> (i32, Value) {
    finish(command(args).arg("--json").spawn().unwrap())
}

/// The checks with this result: their names and details.
fn with_result<'a>(report: &'a Value, result: &str) -> Vec<(&'a str, &'a str)> {
    let checks = report["checks"].as_array().unwrap_or_else(|| panic!("{report}")).iter();
    let words =
        |check: &'a Value| (check["name"].as_str().unwrap(), check["detail"].as_str().unwrap());
    checks.filter(|check| check["result"] == result).map(words).collect()
}

#[track_caller]
fn passes(args: &str) -> Value {
    let (status, report) = json(args);
    assert_eq!((status, with_result(&report, "fail")), (0, vec![]), "{args}");
    report
}

#[track_caller]
fn is_refused(args: &str, words: &str) {
    let (status, object) = json(args);
    assert!(status == 2 && object["error"].as_str().unwrap().contains(words), "{args}: {object}");
}

/// A ConnectX-6 Dx with other capabilities, as `--device`.
fn changed_card(folder: &Path, changes: &[(&str, u64)]) -> String {
    let profile = bellpull_tests::bench::roce(changes);
    let path = folder.join("card.toml");
    std::fs::write(&path, profile.to_toml().unwrap()).unwrap();
    format!("--device=model:{}", path.display())
}

/// Limits so low that the checks of `--exclusive` are quick.
const SMALL: &[(&str, u64)] = &[
    ("log_max_qp", 8),
    ("log_max_qp_sz", 9),
    ("log_max_srq_sz", 9),
    ("log_max_cq_sz", 12),
    ("log_max_msg", 19),
    ("max_wqe_sz_sq", 512),
];
