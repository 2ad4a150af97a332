use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use bellpull_provider::Device;

use super::table::{Effect, TABLE};
use super::{Environment, names};
use crate::{Context, ContextBuilder, Result, Transport};

fn environment(variables: &[(&str, &str)]) -> Result<Environment> {
    Environment::of(variables.iter().map(|&(name, value)| (name.into(), value.into())))
}

fn mistake(variables: &[(&str, &str)]) -> String {
    environment(variables).err().expect("it was accepted").to_string()
}

/// All that a builder holds.
fn state(builder: &ContextBuilder) -> String {
    format!("{builder:?}")
}

fn card(change: fn(crate::raw::DeviceBuilder) -> crate::raw::DeviceBuilder) -> ContextBuilder {
    Context::builder().device_settings(change(Device::builder()))
}

/// For each setting: a value as text, the call that does the same, and another value.
fn samples() -> Vec<(&'static str, &'static str, ContextBuilder, &'static str)> {
    let (new, ms) = (Context::builder, Duration::from_millis);
    vec![
        ("device", "mlx5_1:2", new().device("mlx5_1:2"), "mlx5_0"),
        ("transports", "ud,tcp", new().transports([Transport::Ud, Transport::Tcp]), "rc"),
        ("gid", "10.0.0.7", card(|it| it.address([10, 0, 0, 7].into())), "fd00::1"),
        ("traffic_class", "0", card(|it| it.traffic_class(0)), "106"),
        ("service_level", "3", card(|it| it.service_level(3)), "4"),
        ("pkey", "0x8002", card(|it| it.pkey(0x8002)), "1"),
        ("mtu", "1K", card(|it| it.mtu(1024)), "512"),
        ("send_depth", "64", card(|it| it.send_depth(64)), "32"),
        ("recv_depth", "64", card(|it| it.recv_depth(64)), "32"),
        ("relaxed_ordering", "on", card(|it| it.relaxed_ordering(true)), "off"),
        ("quirks", "/a b.toml", card(|it| it.quirks("/a b.toml")), "c.toml"),
        ("expected_peers", "100", new().expected_peers(100), "1"),
        ("max_endpoints", "9", new().max_endpoints(9), "8"),
        ("secret", " sixteen letters", new().secret(" sixteen letters"), "another one, as long"),
        ("receive_window", "1M", new().receive_window(1 << 20), "2M"),
        ("send_backlog", "1M", new().send_backlog(1 << 20), "2M"),
        ("cache_limit", "0", new().cache_limit(0), "2M"),
        ("connect_timeout", "1ms", new().connect_timeout(ms(1)), "2s"),
        ("close_timeout", "1ms", new().close_timeout(ms(1)), "2s"),
        ("send_timeout", "1ms", new().send_timeout(ms(1)), "2s"),
        ("peer_timeout", "0.1s", new().peer_timeout(ms(100)), "2s"),
        ("spin_time", "never", new().spin_time(Duration::MAX), "0"),
        ("helper_thread", "off", new().helper_thread(false), "on"),
        ("helper_cpu", "1", new().helper_cpu(1), "0"),
        ("monitor_cpu", "1", new().monitor_cpu(1), "0"),
    ]
}

#[test]
fn a_name_and_a_variable_do_what_the_call_does_and_the_call_wins() {
    let of_a_builder = TABLE.iter().filter(|it| matches!(it.effect, Effect::Builder(_)));
    assert!(of_a_builder.map(|it| it.name).eq(samples().iter().map(|it| it.0)));
    for (name, text, called, other) in samples() {
        let variable = names::find(name).unwrap().variable();
        let filled = |value, own| environment(&[(&variable, value)]).unwrap().fill(own).unwrap();
        let new = Context::builder();
        assert_eq!(state(&new.clone().set(name, text).unwrap()), state(&called), "{name}");
        assert_eq!(state(&filled(text, &new).0), state(&called), "{name}");
        let (kept, taken) = filled(other, &called);
        assert_eq!((state(&kept), taken), (state(&called), vec![]), "{name}");
    }
}

#[test]
fn a_variable_for_the_card_joins_the_programs_other_settings_for_it() {
    let environment = environment(&[("BELLPULL_TRAFFIC_CLASS", "106")]).unwrap();
    let filled = environment.fill(&card(|it| it.send_depth(64))).unwrap().0;
    assert_eq!(state(&filled), state(&card(|it| it.send_depth(64).traffic_class(106))));
}

#[test]
fn the_manual_has_this_table() {
    let mut table =
        String::from("| variable | takes | default | what it sets |\n|---|---|---|---|\n");
    for it in TABLE {
        let variable = it.variable();
        table += &format!("| `{variable}` | {} | {} | {} |\n", it.allowed, it.default, it.meaning);
    }
    let manual = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/operating.md");
    let is_there = std::fs::read_to_string(manual).unwrap().contains(&format!("\n{table}\n"));
    assert!(is_there, "docs/operating.md should have:\n\n{table}");
}

#[test]
fn the_defaults_that_the_table_gives_as_values_are_the_builders() {
    let values = |builder: &ContextBuilder| {
        let parts = state(builder);
        let mut parts = parts.split("chosen: [");
        let first = parts.next().unwrap().to_owned();
        parts.fold(first, |all, part| all + part.split_once(']').unwrap().1)
    };
    let is_a_value = |text: &str| text == "on" || text.starts_with(|c: char| c.is_ascii_digit());
    let with_values = Vec::from_iter(TABLE.iter().filter(|it| is_a_value(it.default)));
    assert!(with_values.len() >= 14);
    for it in with_values {
        let set = Context::builder().set(it.name, it.default).unwrap();
        assert_eq!(values(&set), values(&Context::builder()), "{}", it.name);
    }
}

#[test]
fn values_are_taken_as_people_type_them() {
    let alike: [(&str, &[&str]); 14] = [
        (
            "receive_window",
            &["1572864", "1_572_864 bytes", "1.5M", "1536k", " 1.5 MiB\r", "'1.5Mi'"],
        ),
        ("send_backlog", &["2000000", "2MB", "2000 kb", "\"2\u{a0}mb\""]),
        ("spin_time", &["1500us", "1.5ms", "1500 \u{b5}s", "1500\u{3bc}s", ".0015 S", "1500000ns"]),
        ("send_timeout", &["90s", "1.5 min", "90 Seconds", "0.025h"]),
        ("helper_thread", &["off", "OFF", "No", "0", "False", "n"]),
        ("transports", &["shm,tcp", "TCP, shm", "tcp shm", "shm;tcp,", "^rc,dc,ud", "^ UD RC DC"]),
        ("transports", &["all", "Auto", "shm,rc,dc,ud,tcp"]),
        ("traffic_class", &["106", "0x6a", "0X6A", "0106"]),
        ("pkey", &["0x8001", "32769"]),
        ("gid", &["10.0.0.1", "::ffff:10.0.0.1", "0000:0000:0000:0000:0000:FFFF:0a00:0001"]),
        ("gid", &["fd00::1", "[FD00::1]"]),
        ("device", &["mlx5_0:1", "MLX5_0:1"]),
        ("device", &["vfio:0000:3b:00.0", "VFIO:0000:3B:00.0"]),
        ("device", &["verbs:roceP1p1s0", "Verbs:roceP1p1s0"]),
    ];
    let set = |name, text| state(&Context::builder().set(name, text).unwrap());
    for (name, texts) in alike {
        texts.iter().for_each(|text| assert_eq!(set(name, text), set(name, texts[0]), "{text:?}"));
    }
    assert!(set("device", "verbs:roceP1p1s0").contains("roceP1p1s0"));
    for name in ["SPIN_TIME", "bellpull_spin_time", "BELLPULL_SPIN_TIME", " Spin-Time "] {
        assert_eq!(set(name, "0"), set("spin_time", "0s"));
    }
}

#[test]
fn a_bad_or_doubtful_value_is_refused_with_what_is_allowed() {
    let huge = "9".repeat(60);
    let bad: [(&str, &[&str]); 13] = [
        ("RECEIVE_WINDOW", &["31K", "2T", "-1", "M", "1,5M", "65.536", "1.2.3M", "4 Mbit", &huge]),
        ("SEND_TIMEOUT", &["10", "-1s", "s", "1e3s", "1 fortnight", "999999999h", "nan"]),
        ("PEER_TIMEOUT", &["99ms", "0"]),
        ("TRANSPORTS", &["rdma", ",", "^", "^shm,rc,dc,ud,tcp", "rc,^dc"]),
        ("TRAFFIC_CLASS", &["256", "-1", "1.0", "0x", "1k", "\u{e9}\u{e9}"]),
        ("SERVICE_LEVEL", &["16"]),
        ("PKEY", &["8001", "ffff", "0x8000", "0x10000"]),
        ("MTU", &["1500", "8192", "128"]),
        ("GID", &["3", "eth0", "::", "10.0.0.1/24"]),
        ("DEVICE", &["mlx5_0,mlx5_1"]),
        ("MAX_ENDPOINTS", &["0", "16777217"]),
        ("HELPER_THREAD", &["maybe"]),
        ("LOG", &["loud"]),
    ];
    for (name, texts) in bad {
        let (variable, allowed) = (format!("BELLPULL_{name}"), names::find(name).unwrap().allowed);
        for text in texts {
            let expected = format!("{variable} cannot be {text:?}: it takes {allowed}");
            assert_eq!(mistake(&[(&variable, text)]), expected);
        }
    }
    assert!(Context::builder().set("mtu", "").is_err());
    assert!(
        Context::builder().set("log", "info").unwrap_err().to_string().contains("BELLPULL_LOG")
    );
    let bytes = [("BELLPULL_QUIRKS".into(), OsString::from_vec(vec![0xff]))];
    assert!(Environment::of(bytes.into_iter()).is_err_and(|it| it.to_string().contains("UTF-8")));
    let long = mistake(&[("BELLPULL_QUIRKS", &"\x1b".repeat(1 << 20))]);
    assert!(long.len() < 1000 && !long.contains('\x1b'), "{long}");
}

#[test]
fn an_empty_variable_is_not_set() {
    let empty = environment(&[("BELLPULL_MTU", ""), ("BELLPULL_DEVICE", " \"\" ")]).unwrap();
    assert_eq!(state(&empty.fill(&Context::builder()).unwrap().0), state(&Context::builder()));
}

#[test]
fn no_message_shows_a_secret() {
    assert!(!mistake(&[("BELLPULL_SECRET", "hunter2")]).contains("hunter"));
    assert!(!mistake(&[("BELLPULL_SECERT", "hunter2")]).contains("hunter"));
    let good = environment(&[("BELLPULL_SECRET", "hunter2 hunter2 hunter2")]).unwrap();
    assert_eq!(good.fill(&Context::builder()).unwrap().1, ["BELLPULL_SECRET=23 bytes"]);
}

#[test]
fn a_slip_in_a_name_is_an_error_that_gives_the_right_one() {
    let slips = [
        ("BELLPULL_TRANSPORT", "TRANSPORTS"),
        ("BELLPULL_DEVCIE", "DEVICE"),
        ("BELLPULL_RECIEVE_WINDOW", "RECEIVE_WINDOW"),
        ("BELLPULL_TRAFFICCLASS", "TRAFFIC_CLASS"),
        ("BELLPULL_PEER_TIME_OUT", "PEER_TIMEOUT"),
        ("BELLPULL_mtu", "MTU"),
        ("BELLPULL_MTU ", "MTU"),
        ("bellpull_mtu", "MTU"),
        ("BELPULL_MTU", "MTU"),
        ("BELLPULL_GID_INDEX", "GID"),
        ("BELLPULL_TLS", "TRANSPORTS"),
    ];
    for (slip, right) in slips {
        let expected = format!("{slip:?} is not a setting: did you mean BELLPULL_{right}?");
        assert_eq!(mistake(&[(slip, "1024")]), expected);
    }
    let both = mistake(&[("BELLPULL_MUT", "1024"), ("BELLPULL_GID", "3")]);
    assert!(both.contains("BELLPULL_MTU?") && both.contains("not its index"), "{both}");
}

#[test]
fn a_name_that_may_be_a_later_releases_is_only_a_warning() {
    let names = ["BELLPULL_RAILS", "BELLPULL_SERVICE_HOST", "BELLPULL_WINDOW", "BELLPULL_"];
    let warnings = environment(&names.map(|name| (name, "2"))).unwrap().warnings;
    assert_eq!(warnings.len(), names.len());
    assert!(warnings[3].starts_with("\"BELLPULL_WINDOW\" is ignored"), "{warnings:?}");
    assert!(warnings[3].ends_with("The nearest is BELLPULL_RECEIVE_WINDOW"), "{warnings:?}");
}

#[test]
fn the_variables_of_the_tests_and_of_other_programs_are_left_alone() {
    let ours = ["BELLPULL_TEST_CACHE", "BELLPULL_PERF_JOB", "BELLPULL_BIN", "BELLPULL_SKIP_LOG"];
    for name in ours.into_iter().chain(["UCX_TLS", "MY_DEVICE", "BELL_LOG"]) {
        assert_eq!(environment(&[(name, "2")]).unwrap().warnings, [""; 0]);
    }
}

/// Or a program of an earlier release would refuse the new one as a slip.
#[test]
fn no_setting_could_be_taken_for_a_slip_of_another() {
    for (a, b) in TABLE.iter().flat_map(|a| TABLE.iter().map(move |b| (a.name, b.name))) {
        assert_eq!(names::is_slip(a, b), a == b, "{a} and {b}");
    }
    for (familiar, ours) in names::FAMILIAR {
        assert!(names::find(familiar).is_none() && names::find(ours).is_some());
    }
}

#[test]
fn the_environment_cannot_choose_the_model() {
    for name in ["model:connectx-6", " MODEL:card.toml"] {
        let environment = environment(&[("BELLPULL_DEVICE", name)]).unwrap();
        let error = environment.fill(&Context::builder()).unwrap_err().to_string();
        assert!(error.starts_with("BELLPULL_DEVICE cannot be") && error.contains("the model"));
    }
}

#[test]
fn a_device_is_left_closed_where_no_transport_needs_it() {
    let environment = environment(&[("BELLPULL_DEVICE", "mlx5_9")]).unwrap();
    let own = Context::builder().transports([Transport::Shm]);
    assert_eq!(state(&environment.fill(&own).unwrap().0), state(&own));
}
