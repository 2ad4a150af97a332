//! `bellpull probe` on a host without a card.

use std::process::Command;

use serde_json::{Value, json};

fn probe(arguments: &[&str]) -> (Option<i32>, String) {
    let run = Command::new(env!("CARGO_BIN_EXE_bellpull")).arg("probe").args(arguments).output();
    let run = run.unwrap();
    (run.status.code(), String::from_utf8(run.stdout).unwrap())
}

#[test]
fn it_gives_the_versions_and_says_so_exactly_when_there_is_no_card() {
    let (status, text) = probe(&["--json"]);
    let report: Value = serde_json::from_str(&text).unwrap();
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    assert_eq!((status, &report["host"]["kernel"]), (Some(0), &json!(release.trim())));
    let none = report["devices"] == json!([]) && bellpull_driver::kernel::unclaimed().is_empty();
    assert_eq!(probe(&[]).1.contains("No card"), none);
}

#[test]
fn both_transports_work_on_every_profile() {
    for profile in bellpull_model::Profile::names() {
        let (status, text) = probe(&["--json", "--device", &format!("model:{profile}")]);
        let device = &serde_json::from_str::<Value>(&text).unwrap()["devices"][0];
        assert_eq!((status, &device["interface"]), (Some(0), &json!("model")), "{text}");
        assert_eq!(device["ports"][0]["state"], "active");
        let usable = device["transports"].as_array().unwrap().iter().map(|it| &it["usable"]);
        assert!(usable.eq([true, true].iter()), "{text}");
    }
}

#[test]
fn a_claim_that_the_card_does_not_keep_makes_its_transport_unusable() {
    let profile = include_str!("../../firmware-caps/profiles/connectx-6.toml");
    let file = concat!(env!("CARGO_TARGET_TMPDIR"), "/refuses-rmp.toml");
    std::fs::write(file, format!("faults = [\"refuse=create_rmp\"]\n{profile}")).unwrap();
    let (status, text) = probe(&["--device", &format!("model:{file}")]);
    assert_eq!(status, Some(0));
    assert!(text.contains("CREATE_RMP refused") && text.contains("ud         works"), "{text}");
}

#[test]
fn a_name_that_is_no_device_is_bad_usage() {
    for name in ["mlx5_99", "mlx5_99:1", "", "../x", "model:none", "vfio:none"] {
        let (status, text) = probe(&["--json", "--device", name]);
        assert_eq!(status, Some(2), "{name}: {text}");
        assert!(serde_json::from_str::<Value>(&text).unwrap()["error"].is_string());
    }
}
