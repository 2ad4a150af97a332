//! The `bellpull` command on the kernel's devices.

use serde_json::{Value, json};

use super::support::*;

fn report(command: &str) -> Value {
    serde_json::from_str(&shell(command)).unwrap()
}

#[test]
#[ignore = "runs in the guest"]
fn probe_agrees_with_ibv_devinfo_and_finds_both_transports_usable() {
    let found = report("bellpull probe --json");
    assert_eq!(found["host"]["kernel"], shell("uname -r").trim());
    let (device, stock) = (&found["devices"][0], shell("ibv_devinfo -d mlx5_0"));
    let stock = |key: &str| {
        let value = stock.lines().find_map(|line| line.trim().strip_prefix(key)).unwrap();
        value.split_whitespace().next().unwrap().to_lowercase()
    };
    assert_eq!(device["name"], "mlx5_0");
    assert_eq!(device["firmware"], stock("fw_ver:"));
    assert_eq!(device["part_id"].to_string(), stock("vendor_part_id:"));
    let port = &device["ports"][0];
    assert_eq!((&port["number"], &port["state"]), (&json!(1), &json!("active")));
    assert_eq!(port["link_layer"], stock("link_layer:"));
    assert_eq!(port["mtu"].to_string(), stock("active_mtu:"));
    for (at, name) in ["rc", "ud"].into_iter().enumerate() {
        let transport = &device["transports"][at];
        assert!(transport["name"] == name && transport["usable"] == true, "{device}");
    }
    if is_connect_ib() {
        assert_eq!(device["interface"], "verbs");
        assert_says(&device["findings"], &["No DevX", "No blueflame doorbell"]);
    } else {
        assert_eq!((&device["interface"], &device["findings"]), (&json!("devx"), &json!([])));
    }
    assert!(!found.to_string().contains("192.0.2."), "{found}");
}

fn perf(options: &str) {
    let run =
        report(&format!("bellpull perf --device mlx5_0 --transport rc --verify --json {options}"));
    assert!(run["transport"] == "rc" && run["verified"] == true, "{run}");
    assert_eq!(run["model"], true, "the timings are labelled as the model's");
}

#[test]
#[ignore = "runs in the guest"]
fn perf_verifies_every_size_on_one_card() {
    perf("--iters 5");
}

#[test]
#[ignore = "runs in the guest"]
fn perf_verifies_between_two_cards_as_on_linux_5_4() {
    let lacking = Lacking::new("since-5.4");
    perf("--peer-device mlx5_1 --test tag_bw --size 300000 --iters 10");
    assert!(lacking.refused("GET_CONTEXT"));
}
