//! What is refused, what is said about it, and what is left behind.

use std::sync::Arc;

use bellpull_driver::card::{Card, CqSpec, Ring};
use bellpull_driver::kernel;
use bellpull_driver::memory::Arena;
use bellpull_provider::{Access, Device, Doorbell, ErrorKind, QpAddress};
use bellpull_tests::process::{in_a_child, open_descriptors};

use super::support::*;

/// C4. Linux finds no write combining for a Connect-IB by itself.
#[test]
#[ignore = "runs in the guest"]
fn a_refused_blueflame_page_gives_way_to_a_non_cached_one() {
    let doorbell = || Device::open(CARDS[0]).unwrap().cq().unwrap().doorbell();
    assert_eq!(doorbell() == Doorbell::BlueFlame, !is_connect_ib());
    for lacks in ["write-combining", "write-combining since-5.4"] {
        let _lacking = Lacking::new(lacks);
        assert_eq!(doorbell(), Doorbell::NonCached);
        exchange(&mut connect(open_both(&Device::builder())));
    }
}

/// C4
#[test]
#[ignore = "runs in the guest"]
fn with_no_doorbell_page_one_error_lists_each_attempt_on_roce() {
    let _lacking = Lacking::new("write-combining uars");
    let error = Device::open(CARDS[0]).unwrap().cq().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Exhausted);
    let device = "mlx5_0 (ConnectX-6 Dx, firmware 22.";
    assert_says(
        error,
        &[device, "BlueFlame", "no write combining", "non-cached", "PF_LOG_BAR_SIZE"],
    );
}

pub fn set_locked_limit(bytes: u64) {
    let limit = libc::rlimit { rlim_cur: bytes, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: the pointer is to a live rlimit.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_MEMLOCK, &limit) }, 0);
}

/// M5
#[test]
#[ignore = "runs in the guest"]
fn a_low_locked_memory_limit_is_named_with_the_bytes_needed() {
    let device = Device::builder().recv_depth(8192).open(CARDS[0]).unwrap();
    set_locked_limit(64 << 10);
    let region = device.alloc(1 << 20, Access::LOCAL).map(drop);
    let rings = [device.cq().map(drop), device.srq().map(drop)];
    set_locked_limit(libc::RLIM_INFINITY);
    assert_says(region.clone().unwrap_err(), &["needs 1048576 more"]);
    for error in rings.into_iter().chain([region]).map(Result::unwrap_err) {
        assert_eq!(error.kind(), ErrorKind::Exhausted);
        assert_says(error, &["mlx5_0 (", "limit is 65536 bytes", "ulimit -l"]);
    }
    device.alloc(1 << 20, Access::LOCAL).unwrap();
}

#[test]
#[ignore = "runs in the guest"]
fn a_peer_that_answers_no_neighbour_request_is_unreachable_on_roce() {
    let mut end = End::new(Device::open(CARDS[0]).unwrap(), 1);
    let error = end.qp.connect(&QpAddress::roce("192.0.2.77".parse().unwrap(), 9)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unreachable);
    assert_says(error, &["from 192.0.2.1 to 192.0.2.77", "ping"]);
}

/// A CQ and what it needs, made without the provider.
fn cq_spec(card: &dyn Card) -> CqSpec {
    let memory = Arc::new(Arena::new(None).alloc(8192).unwrap());
    let uar = card.alloc_uar(Doorbell::NonCached).unwrap().object;
    CqSpec {
        ring: Ring { memory, len: 4096, record_offset: 4096 },
        log_entries: 6,
        entry_size: 64,
        uar,
        events: None,
    }
}

#[test]
#[ignore = "runs in the guest"]
fn wrong_requests_are_refused_before_they_reach_the_card() {
    let card = kernel::open(CARDS[0]).unwrap();
    let spec = cq_spec(&card);
    let too_long = card.create_cq(&CqSpec { log_entries: 7, ..spec.clone() }).unwrap_err();
    assert_says(too_long, &["needs 8192 bytes"]);
    let cq = card.create_cq(&spec).unwrap();
    assert_says(card.destroy(spec.uar).unwrap_err(), &["still in use"]);
    assert_eq!(card.fail_qp(cq).unwrap_err().kind(), ErrorKind::InvalidInput);
    card.destroy(cq).unwrap();
    assert_eq!(card.destroy(cq).unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_says(card.port(9).unwrap_err(), &["no port 9"]);
}

/// M6
#[test]
#[ignore = "runs in the guest"]
fn a_forked_child_leaves_its_parents_objects_alone() {
    let mut card = Some(kernel::open(CARDS[0]).unwrap());
    let spec = cq_spec(card.as_ref().unwrap());
    let cq = card.as_ref().unwrap().create_cq(&spec).unwrap();
    let mut ends = Some(connect(open_both(&Device::builder())));
    in_a_child(|| {
        drop(ends.take());
        let card = card.take().unwrap();
        card.destroy(cq).is_ok() && card.alloc_pd().is_err_and(|e| e.to_string().contains("fork"))
    });
    card.unwrap().destroy(cq).unwrap();
    exchange(&mut ends.unwrap());
}

/// The process's descriptors, card mappings and pinned memory.
pub fn holdings() -> (usize, usize, String) {
    let read = |file| std::fs::read_to_string(file).unwrap();
    let pinned =
        read("/proc/self/status").lines().find(|line| line.starts_with("VmPin")).map(Into::into);
    (open_descriptors(), read("/proc/self/maps").matches("uverbs").count(), pinned.unwrap())
}

#[test]
#[ignore = "runs in the guest"]
fn queues_and_devices_give_back_all_that_they_took() {
    let closed = holdings();
    let devices = open_both(&Device::builder());
    let open = holdings();
    let ends = connect(devices.clone());
    assert_ne!(holdings(), open);
    drop(ends);
    assert_eq!(holdings(), open);
    drop(devices);

    let card = kernel::open(CARDS[0]).unwrap();
    card.create_cq(&cq_spec(&card)).unwrap();
    drop(card);
    assert_eq!(holdings(), closed);
}
