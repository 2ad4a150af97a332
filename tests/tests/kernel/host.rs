//! Hosts that differ from the plain one, or that change under an open device.

use bellpull_driver::card::{Event, PortState};
use bellpull_driver::kernel;
use bellpull_provider::{Device, ErrorKind};

use super::support::*;

#[test]
#[ignore = "runs in the guest"]
fn another_make_of_device_is_refused_by_name_on_roce() {
    let error = Device::open("rxe0").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert_says(error, &["rxe0 is not an mlx5 device"]);
    assert_says(Device::open("mlx5_7").unwrap_err(), &["mlx5_0, mlx5_1, rxe0"]);
}

#[test]
#[ignore = "runs in the guest"]
fn as_root_a_device_works_under_a_new_name_and_through_a_renaming_on_roce() {
    shell("rdma dev set mlx5_1 name rocep2s0");
    let opened = ["mlx5_0", "rocep2s0"].map(Device::open);
    shell("rdma dev set rocep2s0 name mlx5_1");
    exchange(&mut connect(opened.map(Result::unwrap)));
}

#[test]
#[ignore = "runs in the guest"]
fn as_root_a_node_that_the_user_may_not_open_is_explained_on_roce() {
    let report = shell(
        "chmod 600 /dev/infiniband/uverbs*; trap 'chmod 666 /dev/infiniband/uverbs*' EXIT
         as-user bellpull probe --device mlx5_0",
    );
    assert_says(report, &["firmware 22.", "active", "would not open", "uverbs0", "udev rules"]);
}

/// F8
#[test]
#[ignore = "runs in the guest"]
fn as_root_peers_whose_gids_are_in_different_slots_talk_on_roce() {
    // The address moves up the second card's table, and leaves empty slots below it.
    shell(
        "ip address add 169.254.0.2/16 dev roce1
         ip address del 192.0.2.2/24 dev roce1
         ip address add 2001:db8:2::2/64 dev roce1
         ip address add 192.0.2.2/24 dev roce1",
    );
    let slots = |card: &str, address: &str| -> Vec<u16> {
        let is_it = |gid: std::net::Ipv6Addr| gid.to_canonical().to_string() == address;
        first_port(card).gids.iter().filter(|it| is_it(it.gid)).map(|it| it.index).collect()
    };
    let usual = slots(CARDS[0], "192.0.2.1");
    eventually("move", || slots(CARDS[1], "192.0.2.2").first().filter(|&s| s > &usual[0]).copied());
    shell("ip address del 2001:db8:2::2/64 dev roce1");
    eventually("gap", || slots(CARDS[1], "2001:db8:2::2").is_empty().then_some(()));
    for lacks in ["", "ioctl"] {
        let _lacking = Lacking::new(lacks);
        let devices = open_both(&Device::builder());
        send_datagram(&devices);
        let mut ends = connect(devices);
        assert_eq!(ends[1].qp.address().gid.to_canonical().to_string(), "192.0.2.2");
        exchange(&mut ends);
    }
}

/// F9
#[test]
#[ignore = "runs in the guest"]
fn as_root_ports_with_different_mtus_talk_on_roce() {
    shell("ip link set roce1 mtu 1500");
    assert_eq!(CARDS.map(|card| first_port(card).mtu), [4096, 1024]);
    exchange(&mut connect(open_both(&Device::builder())));
    shell("ip link set roce1 mtu 4200");
}

#[test]
#[ignore = "runs in the guest"]
fn as_root_then_a_link_that_goes_down_is_reported_on_roce() {
    let device = Device::open(CARDS[0]).unwrap();
    shell("ip link set roce0 down");
    assert_eq!(eventually("event", || device.poll_event()), Event::PortChanged { port: 1 });
    assert_eq!(first_port(CARDS[0]).state, PortState::Down);
    assert_says(device.cq().unwrap().rc_qp().build().unwrap_err(), &["port 1 is down"]);
}

#[test]
#[ignore = "runs in the guest"]
fn as_root_then_a_removed_card_is_reported_once_and_nothing_crashes() {
    let mut end = End::new(Device::open(CARDS[1]).unwrap(), 1);
    end.qp.connect(&end.qp.address()).unwrap();
    shell("bind-card 1 none");
    let failure = eventually("event", || match end.device.poll_event() {
        Some(Event::CardFailed(error)) => Some(error),
        _ => None,
    });
    assert_says(failure, &["mlx5_1 (", "removed"]);
    assert_eq!(end.device.poll_event(), None);
    assert_eq!(end.device.cq().unwrap_err().kind(), ErrorKind::Device);
    // The kernel has put a dummy page under the doorbell.
    end.qp.send_inline(b"ding", bellpull_provider::Post::signalled(0)).unwrap();
    drop(end);
    assert_eq!(kernel::unclaimed()[0].address, "0000:02:00.0");
    assert_says(shell("bellpull probe"), &["at 0000:02:00.0 has no driver"]);
}
