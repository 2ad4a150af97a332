//! The history from one night to the next.

use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use super::{ENDLESS, FORMAT_1, Folder, card, child_of, column, soon, state_and_parent};
use crate::finish;

fn history(folder: &Folder) -> Value {
    serde_json::from_str(&folder.read("h.json")).unwrap()
}

/// B1
#[test]
fn a_history_of_format_1_gives_each_verdict_and_can_be_added_to() {
    let folder = Folder::with("");
    folder.write("h.json", FORMAT_1);
    let report = folder.run("--history h.json --last", 1);
    let verdict = |cell: &Value| {
        let [since, first] =
            ["since", "first_bad"].map(|it| cell[it]["label"].as_str().unwrap_or("-"));
        format!("{} {since} {first}", cell["verdict"].as_str().unwrap())
    };
    assert_eq!(
        Vec::from_iter(report["cells"].as_array().unwrap().iter().map(verdict)),
        [
            "noise - -",
            "regressed v2 v3",
            "improved - -",
            "passed - -",
            "passed - -",
            "regressed v1 v2",
            "never_passed - v2",
            "passed - -",
            "skipped - -",
        ]
    );
    assert_eq!(column(&report["gaps"], "name"), ["am_bw blocking 1 MiB, rc on mlx5_0:1, heap"]);
    assert_eq!(report["notes"][1], "Changed since v3: kernel was 6.12.0.");
    assert_eq!(folder.read("h.json"), FORMAT_1);

    folder.run("m.toml --history h.json", 0);
    let (mut now, then) = (history(&folder), serde_json::from_str::<Value>(FORMAT_1).unwrap());
    assert_eq!(
        now["runs"].as_array_mut().unwrap().pop().unwrap()["label"],
        env!("CARGO_PKG_VERSION")
    );
    assert_eq!(now["earlier"], then["earlier"]);
    assert_eq!(column(&now["runs"], "label"), ["v2", "v3", "v4"]);
}

/// B1
#[test]
fn what_broke_is_told_from_what_never_worked_after_its_runs_are_dropped() {
    let folder = Folder::with(
        "keep = 2\ntransports = 'rc'\n[[group]]\ndevice = 'model:card.toml'\n\
         [[group]]\nfaults = 'refuse=create_qp'",
    );
    folder.write("card.toml", &card(""));
    let report = folder.run("m.toml --history h.json --label good --allow-never-passed", 0);
    assert_eq!(column(&report["cells"], "verdict"), ["new", "never_passed"]);

    folder.write("card.toml", &card("faults = ['refuse=create_cq']"));
    for label in ["broken", "later", "latest"] {
        let report =
            folder.run(&format!("m.toml --history h.json --label {label} --allow-never-passed"), 1);
        let cells = &report["cells"];
        assert_eq!(column(cells, "verdict"), ["regressed", "never_passed"]);
        assert_eq!(
            [&cells[0]["since"]["label"], &cells[0]["first_bad"]["label"]],
            ["good", "broken"]
        );
    }
    assert_eq!(column(&history(&folder)["runs"], "label"), ["later", "latest"]);
}

#[test]
fn a_cell_that_looks_slow_is_measured_again() {
    let folder = Folder::with("");
    folder.run("m.toml --history h.json", 0);
    let mut fast = history(&folder);
    let sample = json!({ "ns": 1.0, "trip_ns": [1, 1], "others": 0 });
    fast["runs"][0]["outcomes"][0]["samples"] = json!([sample, sample]);
    folder.write("h.json", &fast.to_string());
    let cell = &folder.run("m.toml --history h.json", 0)["cells"][0];
    assert_eq!((&cell["verdict"], cell["samples"].as_array().unwrap().len()), (&"noise".into(), 5));
    assert_eq!(folder.run("m.toml --history h.json --accept", 0)["cells"][0]["verdict"], "new");
}

#[test]
fn a_history_that_cannot_be_read_is_left_as_it_is() {
    let folder = Folder::with("");
    for (text, words) in [
        (FORMAT_1.replace("\"format\":1", "\"format\":2"), "this is format 2"),
        (FORMAT_1[..900].into(), "this is no history"),
        (FORMAT_1.replace("\"seconds\"", "\"more\":0,\"seconds\""), "unknown field `more`"),
        (FORMAT_1.replace("\"ns\":135.0,", "\"ns\":0,"), "no time"),
        ("my notes".into(), "move it away"),
    ] {
        folder.write("h.json", &text);
        folder.refuses("m.toml --history h.json", words);
        assert_eq!(folder.read("h.json"), text);
    }
    folder.refuses("m.toml --history /dev/null", "regular file");
    folder.write("h.json", "");
    folder.run("m.toml --history h.json", 0);
}

#[test]
fn a_second_run_waits_and_a_killed_one_leaves_nothing_behind() {
    let (folder, endless) = (Folder::with(""), Folder::with(ENDLESS));
    folder.write("endless.toml", &endless.read("m.toml"));
    folder.write("h.json", FORMAT_1);
    let mut first = folder.start("endless.toml --history h.json --html h.html");
    let cell = child_of(first.id());
    let other_side = child_of(cell);

    let impatient = folder.run("m.toml --history h.json --wait 0.05", 1);
    assert!(impatient["error"].as_str().unwrap().contains("another run has h.json"));
    let waiting = ["a", "b"].map(|label| {
        let mut run = folder.start(&format!("m.toml --history h.json --label {label}"));
        let mut line = String::new();
        BufReader::new(run.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert!(line.starts_with("Waiting"), "{line}");
        run
    });
    assert_eq!(folder.read("h.json"), FORMAT_1);
    first.kill().unwrap();
    first.wait().unwrap();
    for pid in [cell, other_side] {
        soon(|| state_and_parent(pid).is_none_or(|it| it.0 == 'Z').then_some(()));
    }

    assert_eq!(waiting.map(|run| finish(run).0), [0, 0]);
    let history = history(&folder);
    let mut labels = column(&history["runs"], "label");
    labels.sort_unstable();
    assert_eq!(labels, ["a", "b", "v2", "v3", "v4"]);
    // The two matrices, the history and its lock.
    assert_eq!(folder.0.path().read_dir().unwrap().count(), 4);
}
