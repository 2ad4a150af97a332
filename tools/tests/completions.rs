//! `bellpull completions`, with bash itself as the judge of its script.

use std::process::{Command, Output};

use serde_json::Value;

fn completions(arguments: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_bellpull"));
    command.arg("completions").args(arguments).output().unwrap()
}

fn script(shell: &str) -> String {
    let run = completions(&[shell]);
    assert!(run.status.success() && run.stderr.is_empty(), "{run:?}");
    String::from_utf8(run.stdout).unwrap()
}

/// What bash offers for the last word of a line.
fn offered(line: &str) -> Vec<String> {
    const PRESS_TAB: &str = r#"
        source /dev/stdin <<<"$SCRIPT"
        [[ $(complete -p bellpull) =~ -F\ ([^ ]+) ]] || exit 1
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        "${BASH_REMATCH[1]}" bellpull "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        printf '%s\n' "${COMPREPLY[@]}""#;
    let mut bash = Command::new("bash");
    bash.env("SCRIPT", script("bash")).args(["--norc", "-c", PRESS_TAB, "bash"]);
    let run = bash.args(line.split(' ')).output().unwrap();
    assert!(run.status.success(), "{run:?}");
    String::from_utf8(run.stdout).unwrap().lines().map(String::from).collect()
}

#[test]
fn bash_completes_commands_flags_and_values() {
    assert_eq!(offered("bellpull pr"), ["probe"]);
    assert_eq!(offered("bellpull model se"), ["serve"]);
    assert_eq!(offered("bellpull perf --transp"), ["--transport"]);
    assert_eq!(offered("bellpull perf --transport s"), ["shm"]);
}

#[test]
fn each_shell_has_a_script_of_its_own_which_json_holds_whole() {
    for (shell, mark) in [
        ("bash", "complete -F"),
        ("zsh", "#compdef bellpull"),
        ("fish", "complete -c bellpull"),
        ("elvish", "arg-completer[bellpull]"),
        ("powershell", "Register-ArgumentCompleter"),
    ] {
        let script = script(shell);
        assert!(script.contains(mark) && script.contains("peer-device"), "{shell}");
        let json: Value = serde_json::from_slice(&completions(&[shell, "--json"]).stdout).unwrap();
        assert_eq!(json["shell"], shell);
        assert_eq!(json["script"].as_str().unwrap().trim_end(), script.trim_end());
    }
}

#[test]
fn an_unknown_shell_exits_2_and_names_the_known_ones() {
    let run = completions(&["csh", "--json"]);
    assert_eq!(run.status.code(), Some(2));
    let json: Value = serde_json::from_slice(&run.stdout).unwrap();
    assert!(json["error"].as_str().unwrap().contains("zsh"), "{json}");
    assert_eq!(completions(&[]).status.code(), Some(2));
}
