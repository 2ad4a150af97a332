//! The tests that have two sides.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::Child;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::{MODEL, command, fails, finish, succeeds};

#[test]
fn with_no_card_it_sweeps_on_shared_memory_and_on_the_model_and_says_so() {
    if bellpull_driver::kernel::list().unwrap().iter().any(|device| device.is_mlx5()) {
        return;
    }
    let output = command("").output().unwrap();
    let (table, notes) =
        (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
    assert!(output.status.success(), "{notes}");
    assert!(notes.contains("No card here") && notes.contains("model:connectx-6-dx"), "{notes}");
    for words in [
        "tag_lat over shm",
        "tag_lat over rc",
        "p99.9",
        "1048576",
        "verified",
        "nothing about a card",
    ] {
        assert!(table.contains(words), "{table}");
    }
}

#[test]
fn every_test_runs_over_shared_memory_and_tcp_with_no_model() {
    let sizes = "--size 8 --size 20K --size 300K";
    for transport in ["shm", "tcp"] {
        for test in ["tag_lat", "tag_bw", "am_lat", "am_bw", "put_lat", "put_bw", "get", "fadd"] {
            let sizes = if test == "fadd" { "" } else { sizes };
            let report = succeeds(&format!(
                "--transport {transport} --test {test} --verify --iters 40 {sizes}"
            ));
            assert_eq!(
                (&report["transport"], &report["model"]),
                (&transport.into(), &false.into())
            );
            assert_eq!(report["verified"], true);
        }
    }
    assert_eq!(succeeds("--size 8 --iters 10")["transport"], "shm");
}

#[test]
fn async_runs_verify_every_kind_of_message_and_refuse_other_tests() {
    for transport in ["shm", "tcp", "rc", "ud"] {
        for test in ["tag_lat", "tag_bw", "am_lat", "am_bw"] {
            let report = succeeds(&format!(
                "--async --transport {transport} --test {test} --verify --iters 40 --size 8 --size 100K"
            ));
            assert_eq!([&report["async"], &report["verified"]], [true, true]);
            assert!(report["latency_ns"]["p50"].as_u64().unwrap() > 0);
        }
    }
    fails("--async --test get", 2, "--async is for");
    fails("--async --fault corrupt=0.2 --size 4K --verify --timeout 2", 1, "");
}

#[test]
fn every_test_verifies_inline_eager_and_large_messages() {
    for (test, messages, memory) in [
        ("tag_lat", 2., "heap"),
        ("tag_bw", 1., "pool"),
        ("am_lat", 2., "pool"),
        ("am_bw", 1., "heap"),
    ] {
        let report = succeeds(&format!(
            "{MODEL} --test {test} --memory {memory} --verify --iters 70 --size 8 --size 0 --size 8K --size 8193"
        ));
        assert_eq!((&report["test"], &report["transport"]), (&test.into(), &"rc".into()));
        assert_eq!((&report["verified"], &report["model"]), (&true.into(), &true.into()));
        assert_eq!((&report["size"], &report["iters"]), (&8.into(), &70.into()));
        let rows = report["results"].as_array().unwrap();
        assert_eq!(
            rows.iter().map(|row| row["size"].as_u64().unwrap()).collect::<Vec<_>>(),
            [8, 0, 8192, 8193]
        );
        for row in rows {
            let number = |value: &Value| value.as_f64().unwrap();
            let [p50, p99, p999, mean] =
                ["p50", "p99", "p999", "mean"].map(|name| number(&row["latency_ns"][name]));
            assert!(0.0 < p50 && p50 <= p99 && p99 <= p999 && mean > 0.0, "{row}");
            let rate = number(&row["msg_per_s"]);
            assert!(
                (number(&row["gb_per_s"]) - rate * number(&row["size"]) / 1e9).abs() < 1e-9,
                "{row}"
            );
            // In a ping-pong, the rate and the mean are two views of the same intervals.
            assert!(messages == 1. || (rate * mean / 1e9 - 1.0).abs() < 0.5, "{row}");
        }
    }
}

#[test]
fn infiniband_and_a_lossy_wire_carry_verified_messages() {
    let lossy = "--fault drop=0.01 --fault duplicate=0.01 --fault reorder=0.01 --fault seed=3";
    let report = succeeds(&format!(
        "{MODEL} {lossy} --test tag_bw --size 20K --iters 100 --window 4 --verify"
    ));
    assert!(report["packets"]["dropped"].as_u64() > Some(0), "{report}");
    let report = succeeds("--device model:connectx-6 --transport rc --size 20K --iters 20");
    assert_eq!(
        (&report["device"], &report["verified"]),
        (&"model:connectx-6".into(), &false.into())
    );
}

#[test]
fn messages_go_over_the_transport_that_is_asked_for() {
    for (transport, test) in
        [("dc", "tag_lat"), ("dc", "am_bw"), ("ud", "am_lat"), ("ud", "tag_bw")]
    {
        let options = "--size 8 --size 20K --iters 40 --verify";
        let report = succeeds(&format!("{MODEL} --transport {transport} --test {test} {options}"));
        assert_eq!(report["transport"], transport);
        assert!(report["transport_reason"].as_str().is_some_and(|reason| !reason.is_empty()));
    }
}

#[test]
fn faults_fail_the_run_and_are_named() {
    let run = format!("{MODEL} --size 64K --iters 1000 --verify");
    fails(&format!("{run} --fault corrupt=0.005 --fault seed=1"), 1, "verification failed");
    fails(&format!("{run} --fault blackhole --timeout 2"), 1, "never over RC");
    fails(&format!("{run} --fault refuse=create_qp"), 1, "CREATE_QP");
    fails(&format!("{run} --fault hang=create_cq"), 1, "CREATE_CQ timed out");
}

#[test]
fn bad_input_is_named_with_status_2() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    for (args, words) in [
        ("--size lots", "whole number of bytes"),
        ("--size -1", "whole number of bytes"),
        ("--size 65G", "at most 64 GiB"),
        ("--iters 0", "--iters"),
        ("--test ping", "tag_lat"),
        ("--device model:connectx-2", "connectx-6-dx"),
        ("--device mlx5_99", "mlx5_99"),
        ("--device mlx5_0:one", "is not a device"),
        ("--device mlx5_0 --fault blackhole", "model:PROFILE"),
        ("--fault drop=2", "drop"),
        ("--connect nonsense", "HOST:PORT"),
        (&format!("{MODEL} --peer-device model:connectx-2"), "the other side"),
        (&format!("{MODEL} --cpus 100000"), "processor 100000"),
        (
            &format!("{MODEL} --listen {}", taken.local_addr().unwrap()),
            "Another program has the port",
        ),
    ] {
        fails(args, 2, words);
    }
}

/// Starts `perf --listen`, and reads its address.
fn listen() -> (Child, String) {
    let mut child =
        command(&format!("{MODEL} --json --timeout 2 --listen 127.0.0.1:0")).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
    let address = line.split(' ').nth(2).unwrap().into();
    (child, address)
}

#[test]
fn a_listener_runs_the_callers_test_and_both_report_it() {
    let (listener, address) = listen();
    let report = succeeds(&format!(
        "{MODEL} --connect {address} --test am_bw --size 100 --iters 50 --verify"
    ));
    let (status, theirs) = finish(listener);
    assert_eq!(status, 0, "{theirs}");
    for field in ["test", "size", "iters", "verified"] {
        assert_eq!(theirs[field], report[field]);
    }
    fails(&format!("{MODEL} --connect {address}"), 1, "Nothing listens there");
}

#[test]
fn a_killed_peer_fails_the_run() {
    let (mut listener, address) = listen();
    let caller = command(&format!(
        "{MODEL} --json --timeout 2 --connect {address} --size 8 --iters 1000000000"
    ))
    .spawn()
    .unwrap();
    // The listener gives its port up once it has its caller.
    let deadline = Instant::now() + Duration::from_secs(60);
    while TcpListener::bind(&address).is_err() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(20));
    }
    listener.kill().unwrap();
    listener.wait().unwrap();
    let (status, object) = finish(caller);
    let error = object["error"].as_str().unwrap();
    assert!(
        status == 1 && (error.contains("timed out") || error.contains("retries exceeded")),
        "{error}"
    );
}
