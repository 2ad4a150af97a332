//! The `BELLPULL_*` variables, as they reach a real process.

use serde_json::Value;

use super::{MODEL, command};

/// The exit status, the report, and standard error.
fn run(variables: &str, args: &str) -> (i32, Value, String) {
    let mut command = command(&format!("--json --size 8 --iters 20 {args}"));
    let variables = variables.split_whitespace().filter_map(|it| it.split_once('='));
    command.envs(variables.map(|(name, value)| (format!("BELLPULL_{name}"), value)));
    let output = command.output().unwrap();
    let (report, notes) =
        (serde_json::from_slice(&output.stdout), String::from_utf8(output.stderr));
    (output.status.code().unwrap(), report.unwrap(), notes.unwrap())
}

#[test]
fn variables_choose_the_transport_and_the_device_and_options_win() {
    let cases = [
        ("TRANSPORTS=TCP", "", "tcp", "none"),
        ("TRANSPORTS=^shm,rc,dc,ud DEVICE=absent", "", "tcp", "none"),
        ("TRANSPORTS=tcp DEVICE=absent", "--transport shm", "shm", "none"),
        ("TRANSPORTS=ud,tcp", MODEL, "ud", "model:connectx-6-dx"),
        ("TRANSPORTS=tcp DEVICE=absent", MODEL, "rc", "model:connectx-6-dx"),
        ("TRANSPORTS=ud DEVICE=model:connectx-5", "--transport dc", "dc", "model:connectx-5"),
        ("EXPECTED_PEERS=100 DEVICE=model:connectx-5", "", "dc", "model:connectx-5"),
        (
            "SPIN_TIME=never PEER_TIMEOUT=never CLOSE_TIMEOUT=never",
            MODEL,
            "rc",
            "model:connectx-6-dx",
        ),
    ];
    for (variables, args, transport, device) in cases {
        let (status, report, notes) = run(variables, args);
        assert_eq!(status, 0, "{variables} {args}: {notes}");
        assert_eq!([&report["transport"], &report["device"]], [transport, device], "{variables}");
    }
}

#[test]
fn the_gid_and_the_traffic_class_are_in_the_packets() {
    let scratch = tempfile::tempdir().unwrap();
    let pcap = scratch.path().join("sent.pcap");
    let args = format!("{MODEL} --pcap {}", pcap.display());
    let (status, _, notes) = run("TRAFFIC_CLASS=104 GID=127.77.1.9", &args);
    assert_eq!(status, 0, "{notes}");
    let packets = bellpull_tests::bench::captured(&pcap);
    assert!(packets.len() > 20);
    for packet in packets {
        let ip = &packet[14..];
        assert_eq!((ip[1] & !3, &ip[12..16]), (104, &[127, 77, 1, 9][..]));
    }
}

#[test]
fn a_slip_or_a_bad_value_is_bad_usage_and_an_unknown_name_a_warning() {
    let mistakes = [
        ("TRANSPORT=tcp", "did you mean BELLPULL_TRANSPORTS?"),
        ("MTU=1500", "BELLPULL_MTU cannot be \"1500\": it takes 256, "),
        ("HELPER_CPU=1000", "The environment sets BELLPULL_HELPER_CPU=\"1000\""),
    ];
    for (variables, words) in mistakes {
        let (status, report, notes) = run(variables, "--transport shm");
        assert!(status == 2 && notes.contains(words), "{status}: {notes}");
        assert!(report["error"].as_str().unwrap().contains(words), "{report}");
    }
    let (status, _, notes) = run("RAILS\x1b[2J=2", "--transport shm");
    assert_eq!(status, 0);
    assert!(notes.starts_with("warning: \"BELLPULL_RAILS\\u{1b}[2J\" is ignored"), "{notes}");
}

#[test]
fn the_log_goes_to_standard_error_at_the_level_asked_for() {
    let (status, _, log) = run("LOG=Info SECRET=open-sesame-open-sesame", "--transport tcp");
    assert_eq!(status, 0, "{log}");
    for words in
        ["context opened", "SECRET=23 bytes", "listening", "route=[tcp: ", "messages_sent="]
    {
        assert!(log.contains(words), "{words}: {log}");
    }
    assert!(!log.contains("DEBUG") && !log.contains("sesame"), "{log}");
    assert_eq!(run("LOG=warn", "--transport tcp").2, "");
}
