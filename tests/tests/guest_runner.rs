//! `tests/guest/run` itself.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use bellpull_tests::guest::{Guest, is_available};
use bellpull_tests::needs::{checkout, program};

/// The processes that work in `folder`, as the runner's children do when that is its `TMPDIR`.
fn processes_in(folder: &Path) -> usize {
    let processes = std::fs::read_dir("/proc").unwrap().flatten();
    let folders = processes.filter_map(|process| process.path().join("cwd").read_link().ok());
    folders.filter(|cwd| cwd.starts_with(folder)).count()
}

fn eventually(what: &str, seconds: u64, condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(seconds);
    while !condition() {
        assert!(Instant::now() < deadline, "not so after {seconds} s: {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[test]
fn bad_usage_names_its_cause_and_exits_2() {
    let Some(_) = program("python3") else { return };
    let cases: [(&[&str], &str); _] = [
        (&[], "no command"),
        (&["true"], "unrecognized arguments: true"),
        (&["--card", "1", "--", "true"], "unrecognized arguments: --card"),
        (&["--cards", "17", "--", "true"], "from 0 to 16"),
        (&["--profile=a", "--profile=b", "--cards=3", "--", "true"], "one for each card"),
        (&["--timeout", "soon", "--", "true"], "'soon' is not a number"),
        (&["--out", "no-such-folder", "--", "true"], "is not a folder"),
        (&["--cards", "0", "--fault", "blackhole", "--", "true"], "need a card"),
        (&["--profile", "connectx-99", "--", "true"], "connectx-99"),
        (&["--fault", "drop=2", "--", "true"], "drop"),
    ];
    for (arguments, cause) in cases {
        let run =
            Command::new(checkout().join("tests/guest/run")).args(arguments).output().unwrap();
        let complaint = String::from_utf8_lossy(&run.stderr);
        assert_eq!(run.status.code(), Some(2), "{arguments:?}: {complaint}");
        assert!(complaint.contains(cause), "{arguments:?}: {complaint}");
    }
}

#[test]
fn a_command_gets_its_arguments_and_gives_its_output_and_status() {
    if !is_available() {
        return;
    }
    let scratch = tempfile::Builder::new().prefix("it's a, b=$c ").tempdir().unwrap();
    let out = scratch.path().join("out");
    std::fs::create_dir(&out).unwrap();
    std::fs::set_permissions(&out, PermissionsExt::from_mode(0o777)).unwrap();
    let script = r#"
        printf '[%s]' "$@"
        head -c 3000000 /dev/zero
        { id -u; pwd; echo "$BELLPULL_TEST_WORD"; ls /sys/class/net; ip route show default; } >/dev/stderr
        bellpull model list | grep -c "connectx-6-dx " >"$OUT/kept"
        sleep 1000 &
        exit 42
    "#;
    let awkward: [&[u8]; 6] = [b"two words", b"", b"'\"\\", b"$HOME `id` *", b"\n\xff", b"--"];
    let mut command = ["sh", "-c", script, "sh"].map(OsStr::new).to_vec();
    command.extend(awkward.map(OsStr::from_bytes));

    let mut runner = Guest::new().cards(0).user().out(&out).timeout(200).command(&command);
    runner
        .current_dir(scratch.path())
        .env("TMPDIR", scratch.path())
        .env("BELLPULL_TEST_WORD", "a 'b");
    let run = runner.output().unwrap();

    let complaint = String::from_utf8_lossy(&run.stderr);
    assert_eq!(run.status.code(), Some(42), "{complaint}");
    let facts = format!("65534\n{}\na 'b\nlo\n", scratch.path().display());
    assert!(complaint.ends_with(&facts), "{complaint}");
    let mut expected: Vec<u8> = awkward.iter().flat_map(|a| [b"[", *a, b"]"].concat()).collect();
    expected.resize(expected.len() + 3_000_000, 0);
    assert!(run.stdout == expected, "{:?}", String::from_utf8_lossy(&run.stdout[..60]));
    assert_eq!(std::fs::read_to_string(out.join("kept")).unwrap(), "1\n");
    assert_eq!(std::fs::read_dir(scratch.path()).unwrap().count(), 1, "the job folder is gone");
    assert_eq!(processes_in(scratch.path()), 0);
}

#[test]
fn the_deadline_ends_the_guest_with_status_124() {
    if !is_available() {
        return;
    }
    let scratch = tempfile::tempdir().unwrap();
    let mut runner = Guest::new().timeout(1).command(&["sleep", "1000"]);
    let run = runner.env("TMPDIR", scratch.path()).output().unwrap();
    assert_eq!(run.status.code(), Some(124));
    assert!(String::from_utf8_lossy(&run.stderr).contains("did not end in 1 s"));
    assert_eq!(processes_in(scratch.path()), 0);
}

#[test]
fn a_killed_runner_leaves_no_process() {
    if !is_available() {
        return;
    }
    let scratch = tempfile::tempdir().unwrap();
    let mut runner = Guest::new().cards(2).command(&["sleep", "1000"]);
    let mut runner = runner.env("TMPDIR", scratch.path()).stdout(Stdio::null()).spawn().unwrap();
    // The release build may come first.
    eventually("the model and QEMU run", 900, || processes_in(scratch.path()) >= 2);
    std::thread::sleep(Duration::from_secs(1));
    runner.kill().unwrap();
    runner.wait().unwrap();
    eventually("both have ended", 20, || processes_in(scratch.path()) == 0);
}
