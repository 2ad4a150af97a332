//! `bellpull perf matrix`. No test here depends on how fast a cell is.

mod cells;
mod history;
mod input;
mod outputs;

use std::fs;
use std::process::{Child, Command};

use serde_json::Value;

/// Its figures are made up, so as to give each verdict.
const FORMAT_1: &str = include_str!("history-1.json");

/// The keys of a matrix with one quick cell.
const ONE_CELL: [&str; 8] = [
    "tests = 'tag_lat'",
    "calls = 'blocking'",
    "transports = 'tcp'",
    "memory = 'heap'",
    "sizes = 8",
    "iters = 5",
    "repeats = 1",
    "tolerance = 1000",
];
/// A cell with this does not end by itself.
const ENDLESS: &str = "iters = 1_000_000_000_000";

/// A profile of the model, for `model:card.toml`.
fn card(more: &str) -> String {
    let identity = "part_id = 0x101d\nfirmware = '22.36.1010'\nlink_layer = 'ethernet'";
    format!("format = 1\nname = 'card'\nbase = 'connectx-6-dx'\n{more}\n[identity]\n{identity}")
}

/// Where the command runs.
struct Folder(tempfile::TempDir);

impl Folder {
    /// Its `m.toml` has `text`, and for each key that `text` leaves out, that of [`ONE_CELL`].
    fn with(text: &str) -> Self {
        let top = text.split("[[group]]").next().unwrap();
        let key = |line: &str| line.split(' ').next().unwrap().to_owned();
        let rest = ONE_CELL.into_iter().filter(|it| top.lines().all(|line| key(line) != key(it)));
        let folder = Self(tempfile::tempdir().unwrap());
        folder.write("m.toml", &(Vec::from_iter(rest).join("\n") + "\n" + text));
        folder
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn command(&self, args: &str) -> Command {
        let mut command = crate::command(&format!("matrix {args}"));
        command.current_dir(self.0.path()).env("CUDA_VISIBLE_DEVICES", "");
        command
    }

    fn start(&self, args: &str) -> Child {
        self.command(args).arg("--json").spawn().unwrap()
    }

    #[track_caller]
    fn run(&self, args: &str, expected: i32) -> Value {
        let (status, object) = crate::finish(self.start(args));
        assert_eq!(status, expected, "{args}: {object}");
        object
    }

    #[track_caller]
    fn refuses(&self, args: &str, words: &str) {
        let object = self.run(args, 2);
        assert!(object["error"].as_str().unwrap().contains(words), "{args}: {object}");
    }
}

/// One field of each of these objects.
fn column<'a>(all: &'a Value, field: &str) -> Vec<&'a str> {
    all.as_array().unwrap().iter().map(|it| it[field].as_str().unwrap_or("-")).collect()
}

/// What `look` finds, once it does.
fn soon<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let nap = || std::thread::sleep(std::time::Duration::from_millis(10));
    (0..6000).find_map(|_| look().or_else(|| (nap(), None).1)).expect("within a minute")
}

/// The first child of a process, once it has one.
fn child_of(pid: u32) -> u32 {
    soon(|| {
        fs::read_dir("/proc").unwrap().find_map(|entry| {
            let other = entry.ok()?.file_name().to_str()?.parse().ok()?;
            (state_and_parent(other)?.1 == pid).then_some(other)
        })
    })
}

fn state_and_parent(pid: u32) -> Option<(char, u32)> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    Some((fields.next()?.parse().ok()?, fields.next()?.parse().ok()?))
}
