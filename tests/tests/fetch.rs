//! The cache that tests download into, and skipping without it.

use std::fs;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use bellpull_tests::needs::{self, checkout};

/// A script that fills the folder `thing` by running `fill`.
fn cached(cache: &Path, fill: &str) -> Command {
    let script =
        format!("set -euo pipefail; . tests/lib/cache.sh; f() {{ {fill}; }}; cached thing f");
    let mut bash = Command::new("bash");
    bash.args(["-c", &script]).env("BELLPULL_TEST_CACHE", cache).current_dir(checkout());
    bash.stdout(Stdio::piped()).stderr(Stdio::piped());
    bash
}

#[test]
fn runs_at_once_fill_a_folder_once_and_all_wait_for_it() {
    let cache = tempfile::tempdir().unwrap();
    let fill = r#"echo >> "$CACHE/fills"; sleep 0.3; touch "$1/file""#;
    let runs = [(); 3].map(|()| cached(cache.path(), fill).spawn().unwrap());
    for run in runs {
        let printed = String::from_utf8(run.wait_with_output().unwrap().stdout).unwrap();
        assert!(Path::new(printed.trim_end()).join("file").exists());
    }
    assert_eq!(fs::read(cache.path().join("fills")).unwrap(), b"\n");
}

#[test]
fn a_half_filled_folder_is_not_offered_and_starts_again() {
    let cache = tempfile::tempdir().unwrap();
    let failed = cached(cache.path(), r#"touch "$1/half"; false; true"#).output().unwrap();
    assert!(!failed.status.success() && failed.stdout.is_empty());
    assert!(cached(cache.path(), r#"touch "$1/whole""#).output().unwrap().status.success());
    assert!(cache.path().join("thing/whole").exists() && !cache.path().join("thing/half").exists());
}

#[test]
fn an_unknown_name_is_bad_usage() {
    let output = Command::new(checkout().join("tests/fetch")).arg("../headers").output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("nothing called '../headers'"));
}

#[test]
fn a_missing_program_is_a_logged_skip_but_fails_in_ci() {
    const NAME: &str = "a_missing_program_is_a_logged_skip_but_fails_in_ci";
    if std::env::var_os("BELLPULL_TEST_IS_INNER").is_some() {
        return assert_eq!(needs::program("no-such-program"), None);
    }
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("skips");
    let run = |ci| -> Output {
        let mut test = Command::new(std::env::current_exe().unwrap());
        test.args(["--exact", NAME]).env("BELLPULL_TEST_IS_INNER", "1").env("CI", ci);
        test.env("BELLPULL_SKIP_LOG", &log).output().unwrap()
    };
    let (line, skipped) = (format!("skipped {NAME}: no-such-program is not on PATH\n"), run(""));
    assert!(skipped.status.success() && String::from_utf8_lossy(&skipped.stderr).contains(&line));
    assert_eq!(fs::read_to_string(&log).unwrap(), line);
    assert!(!run("true").status.success());
}
