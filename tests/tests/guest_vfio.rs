//! The VFIO back end, judged by a stock kernel's `vfio-pci` and IOMMU driver.
//!
//! Booting is what costs, so the ignored tests share guests. Each runs in those that its module
//! names.

use std::io::{BufRead, BufReader};
use std::process::{Command, Output, Stdio};
use std::ptr::NonNull;
use std::time::{Duration, Instant};
use std::{env, fs};

use bellpull_driver::card::{Access, Card, Doorbell, PortState};
use bellpull_driver::error::{ErrorKind, Result};
use bellpull_driver::pci::{PciCard, Settings};
use bellpull_driver::vfio;
use bellpull_tests::guest::{Guest, is_inside};
use bellpull_tests::process::open_descriptors;
use bellpull_tests::sleeping;

const FIRST: &str = "0000:01:00.0";
const SECOND: &str = "0000:02:00.0";

#[test]
fn roce_cards_in_groups_of_their_own() {
    Guest::new().iommu().cards(2).ignored_tests("roce");
}

#[test]
fn infiniband_cards_in_one_group() {
    let guest = Guest::new().iommu().cards(2).profile("connectx-6").option("--one-group");
    guest.ignored_tests("infiniband");
}

#[test]
fn a_host_without_an_iommu_is_told_to_enable_one() {
    Guest::new().profile("connectx-6").inside(|| {
        assert_refused(open(FIRST), ErrorKind::Unsupported, &["no IOMMU", "intel_iommu=on"]);
    });
}

fn open(device: &str) -> Result<PciCard> {
    // Outside the guest this address could be somebody's real card.
    assert!(is_inside(), "this test runs in the guest");
    vfio::open(device, &Settings::default())
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, kind: ErrorKind, words: &[&str]) {
    let error = result.unwrap_err();
    let text = error.to_string();
    assert!(error.kind() == kind && words.iter().all(|part| text.contains(part)), "{error:?}");
}

fn shell(script: &str) -> Output {
    assert!(is_inside(), "this test runs in the guest");
    Command::new("bash").args(["-ec", script]).output().unwrap()
}

#[track_caller]
fn succeed(script: &str) -> String {
    let output = shell(script);
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Runs a script that must fail, and checks its complaint.
#[track_caller]
fn fail(script: &str, words: &[&str]) {
    let output = shell(script);
    let text = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && words.iter().all(|part| text.contains(part)), "{text}");
}

/// Verified traffic of each protocol: inline, eager and rendezvous.
#[track_caller]
fn perf(devices: &str, transports: &[&str]) {
    let options = "--verify --json --size 8 --size 4000 --size 300000 --iters 10";
    for &transport in transports {
        let report = succeed(&format!("bellpull perf {devices} --transport {transport} {options}"));
        let report: serde_json::Value = serde_json::from_str(&report).unwrap();
        let sizes = report["results"].as_array().unwrap().len();
        assert!(report["verified"] == true && sizes == 3, "{report}");
        assert_eq!(report["transport"], transport);
    }
    assert_eq!(succeed("dmesg | grep 'DMAR.*fault' || true"), "");
}

mod roce {
    use super::*;

    #[test]
    #[ignore = "runs in the guest"]
    fn one_card_with_a_given_address_talks_to_itself() {
        perf(
            &format!("--device vfio:{FIRST},ip=192.0.2.77,mac=02:00:00:00:00:77,mtu=1500"),
            &["rc"],
        );
    }

    #[test]
    #[ignore = "runs in the guest"]
    fn commands_raise_msi_x_interrupts_and_closing_leaves_nothing_locked() {
        let locked =
            || succeed(&format!("awk '/VmLck/ {{print $2}}' /proc/{}/status", std::process::id()));
        let interrupts = || -> u64 {
            let table = fs::read_to_string("/proc/interrupts").unwrap();
            let line = table.lines().find(|line| line.contains("vfio-msix[0]")).unwrap();
            line.split_whitespace().skip(1).map_while(|count| count.parse::<u64>().ok()).sum()
        };
        let before = open_descriptors();
        let card = open(FIRST).unwrap();
        assert_eq!(card.port(1).unwrap().state, PortState::Active);
        // Several in turn show that the event queue is armed again after each.
        for _ in 0..3 {
            let (count, deadline) = (interrupts(), Instant::now() + Duration::from_secs(10));
            assert_eq!(card.poll_event(), None);
            card.alloc_pd().unwrap();
            while interrupts() == count {
                assert!(Instant::now() < deadline, "no interrupt came");
                std::thread::sleep(Duration::from_millis(10));
            }
        }
        assert_refused(
            card.alloc_uar(Doorbell::BlueFlame),
            ErrorKind::Unsupported,
            &["non-cached"],
        );
        assert_ne!(locked(), "0\n");
        drop(card);
        assert_eq!((locked().as_str(), open_descriptors()), ("0\n", before));
    }

    #[test]
    #[ignore = "runs in the guest"]
    fn an_armed_queue_wakes_only_those_that_share_its_vector() {
        let before = open_descriptors();
        let settings = bellpull::raw::Device::builder().send_depth(16).recv_depth(16).cq_depth(128);
        let device = settings.open_card(Box::new(open(FIRST).unwrap())).unwrap();
        sleeping::one_event_for_each_arming(&device);
        sleeping::siblings_share_a_descriptor(&device);
        sleeping::descriptors_stay_flat(&device, 3);
        // The card has 15 vectors for completions.
        assert_eq!(sleeping::largest_herd(&device, 15), 1);
        assert_eq!(sleeping::largest_herd(&device, 256), 256usize.div_ceil(15));
        drop(device);
        assert_eq!(open_descriptors(), before);
    }

    #[test]
    #[ignore = "runs in the guest"]
    fn read_only_memory_registers_for_reading_alone() {
        static TEXT: [u8; 5] = *b"hello";
        let card = open(FIRST).unwrap();
        let pd = card.alloc_pd().unwrap();
        // SAFETY: the memory is static.
        let register = |access| unsafe { card.register(pd, NonNull::from(&TEXT[..]), access) };
        register(Access { remote_read: true, ..Access::default() }).unwrap();
        let writable = register(Access { local_write: true, ..Access::default() });
        assert_refused(writable, ErrorKind::Io, &["lacks the access"]);
    }

    #[test]
    #[ignore = "runs in the guest"]
    fn a_card_whose_owner_was_killed_opens_again() {
        const OWNER: &str = "BELLPULL_TEST_OWNER";
        if env::var_os(OWNER).is_some() {
            let card = open(FIRST).unwrap();
            println!("\nopen");
            // The kill finds a command in flight, or nearly.
            let deadline = Instant::now() + Duration::from_secs(60);
            while Instant::now() < deadline {
                card.destroy(card.alloc_pd().unwrap()).unwrap();
            }
            return;
        }
        let mut owner = Command::new(env::current_exe().unwrap())
            .args(["--ignored", "--nocapture", "a_card_whose_owner_was_killed"])
            .env(OWNER, "1")
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(owner.stdout.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap() == "open"));
        let meanwhile = open(FIRST);
        owner.kill().unwrap();
        owner.wait().unwrap();
        assert_refused(meanwhile, ErrorKind::Refused, &["already in use", "fuser /dev/vfio/"]);
        succeed(&format!("bellpull perf --device vfio:{FIRST} --verify --size 8 --iters 10"));
    }

    #[test]
    #[ignore = "runs in the guest"]
    fn a_wrong_address_is_named() {
        assert_refused(
            open("0000:09:00.0"),
            ErrorKind::NotFound,
            &["no such PCI function", "lspci"],
        );
        assert_refused(open("00:00.0"), ErrorKind::Unsupported, &["8086:", "not an mlx5 part"]);
    }

    #[test]
    #[ignore = "runs in the guest"]
    fn a_user_is_told_which_permission_or_limit_is_missing() {
        let run = format!("bellpull perf --device vfio:{FIRST} --size 8 --iters 1");
        let group =
            format!("/dev/vfio/$(basename $(readlink /sys/bus/pci/devices/{FIRST}/iommu_group))");
        succeed(&format!("chmod 600 {group}"));
        fail(&format!("as-user {run}"), &["Permission denied", "chown"]);
        succeed(&format!("chmod 666 {group}"));
        let words = ["limit is 65536 bytes", "this needs 2097152 more", "ulimit -l"];
        fail(&format!("as-user bash -c 'ulimit -l 64; {run}'"), &words);
        succeed(&format!("as-user {run}"));
    }
}

mod infiniband {
    use super::*;

    #[test]
    #[ignore = "runs in the guest"]
    fn one_card_talks_to_itself() {
        perf(&format!("--device vfio:{FIRST}"), &["rc"]);
    }

    #[test]
    #[ignore = "runs in the guest"]
    fn a_function_opens_once_and_outlives_its_neighbour() {
        let (first, second) = (open(FIRST).unwrap(), open(SECOND).unwrap());
        assert_refused(open(FIRST), ErrorKind::Refused, &["already in use by this process"]);
        drop(first);
        second.alloc_pd().unwrap();
        open(FIRST).unwrap();
    }

    #[test]
    #[ignore = "runs in the guest"]
    fn a_card_that_the_kernel_has_is_left_to_it() {
        // `bind-card` would add mlx5_ib, whose many mappings take a minute under this IOMMU.
        succeed(&format!(
            "bind-card 1 none
             echo mlx5_core > /sys/bus/pci/devices/{SECOND}/driver_override
             modprobe -a crc32c_generic mlx5_core
             echo {SECOND} > /sys/bus/pci/drivers_probe"
        ));
        let (bound, neighbour) = (open(SECOND), open(FIRST));
        let driver = fs::read_link(format!("/sys/bus/pci/devices/{SECOND}/driver"));
        succeed("bind-card 1 vfio-pci");
        assert!(driver.unwrap().ends_with("mlx5_core"));
        assert_refused(bound, ErrorKind::Refused, &["still bound to mlx5_core", "driver_override"]);
        let culprit = format!("not viable: {SECOND} is bound to mlx5_core");
        assert_refused(neighbour, ErrorKind::Refused, &[&culprit]);
        open(SECOND).unwrap();
    }
}

mod roce_and_infiniband {
    use super::*;

    #[test]
    #[ignore = "runs in the guest"]
    fn two_cards_exchange_verified_messages() {
        perf(&format!("--device vfio:{FIRST} --peer-device vfio:{SECOND}"), &["rc", "dc", "ud"]);
    }
}
