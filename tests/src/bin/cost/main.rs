//! Counts the instructions of each operation. `tests/cost` builds and runs it.

mod callgrind;
mod subject;

use std::ffi::OsStr;
use std::process::ExitCode;

use callgrind::Counts;

/// Each row, and the most instructions that it should take.
const ROWS: [(&str, Option<f64>); 9] = [
    ("send", Some(65.0)),
    ("post_recv", Some(33.0)),
    ("send_completion", Some(52.0)),
    ("recv_completion", Some(75.0)),
    ("empty_poll", Some(12.0)),
    ("tag_send", Some(100.0)),
    ("tag_recv", Some(75.0)),
    ("tag_completion", None),
    ("empty_progress", None),
];

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let outcome = match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--subject"] => subject::run(None).map_err(|error| error.to_string()),
        ["--subject", device] => subject::run(Some(device)).map_err(|error| error.to_string()),
        [] => report(false),
        ["--json"] => report(true),
        _ => {
            eprintln!("usage: tests/cost [--json]");
            return ExitCode::from(2);
        }
    };
    outcome
        .inspect_err(|error| eprintln!("cost: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn report(json: bool) -> Result<(), String> {
    let program = std::env::current_exe().map_err(|error| error.to_string())?;
    let ours = callgrind::count(&[program.as_os_str(), OsStr::new("--subject")])?;
    print(&ours, json);
    let is_over = |(row, limit): &&(&str, Option<f64>)| {
        ours.get(*row).is_none_or(|&count| count > limit.unwrap_or(count))
    };
    let over: Vec<_> = ROWS.iter().filter(is_over).map(|(row, _)| *row).collect();
    if over.is_empty() { Ok(()) } else { Err(format!("over the limit: {}", over.join(", "))) }
}

fn print(ours: &Counts, json: bool) {
    if json {
        let row = |&(row, _): &(&str, _)| {
            (
                row.into(),
                serde_json::json!({ "bellpull": ours.get(row), "libmlx5": null, "ucx": null }),
            )
        };
        return println!("{}", serde_json::Value::Object(ROWS.iter().map(row).collect()));
    }
    let cell = |count: Option<f64>| count.map_or(String::new(), |count| count.to_string());
    println!("{:<16}{:>9}{:>9}", "instructions", "bellpull", "limit");
    for (row, limit) in ROWS {
        println!("{row:<16}{:>9}{:>9}", cell(ours.get(row).copied()), cell(limit));
    }
}
