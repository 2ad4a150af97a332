//! Bringing a port up, and finding paths from it.

use std::time::Duration;

use bellpull_driver::card::*;
use bellpull_driver::error::ErrorKind;
use bellpull_driver::format::*;
use bellpull_driver::pci::Settings;
use bellpull_model::Fault;

use crate::rig::*;

const MAC: [u8; 6] = [2, 0x34, 0x56, 0x78, 0x9a, 0xbc];

#[test]
fn without_settings_a_roce_port_keeps_the_address_that_it_has() {
    let rig = Rig::new(ROCE);
    let port = rig.open().port(1).unwrap();
    let gid = rig.model.station().gid();
    assert_eq!(port.gids, [GidEntry { index: 0, gid, kind: GidKind::RoceV2 }]);
    assert_eq!((port.state, port.link_layer), (PortState::Active, LinkLayer::Ethernet));
    assert!(rig.sent(opcode::SET_ROCE_ADDRESS).is_empty());
}

#[test]
fn with_an_empty_table_it_takes_the_link_local_address_of_its_mac() {
    let (rig, memory) = (Rig::new(ROCE), scratch());
    rig.model.inject(Fault::Refuse(opcode::QUERY_ROCE_ADDRESS));
    let card = rig.try_open(&Settings { mac: Some(MAC), ..quick() }).unwrap();
    assert_eq!(card.port(1).unwrap().gids[0].gid.to_string(), "fe80::34:56ff:fe78:9abc");
    furnish(&card, &memory).unwrap();
}

#[test]
fn a_given_address_and_mac_reach_the_card_and_are_taken_back() {
    let rig = Rig::new(ROCE);
    let settings = Settings { address: "192.0.2.7".parse().ok(), mac: Some(MAC), ..quick() };
    let port = rig.try_open(&settings).unwrap().port(1).unwrap();
    assert_eq!((port.gids[0].gid.to_string().as_str(), port.mac), ("::ffff:192.0.2.7", MAC));
    let written = rig.sent(opcode::SET_ROCE_ADDRESS).into_iter().map(|input| {
        roce_addr_layout::SOURCE_L3_ADDRESS.get::<16>(set_roce_address_in::ROCE_ADDRESS.of(&input))
    });
    assert!(written.eq([port.gids[0].gid.octets(), rig.model.station().gid().octets()]));
    rig.assert_closed_in_order();
}

#[test]
fn the_path_mtu_leaves_room_for_the_headers() {
    for (ethernet, path) in [(352, 256), (1119, 512), (1500, 1024), (4191, 2048), (4192, 4096)] {
        let card = Rig::new(ROCE).try_open(&Settings { mtu: Some(ethernet), ..quick() }).unwrap();
        assert_eq!(card.port(1).unwrap().mtu, path, "at {ethernet}");
    }
}

#[test]
fn bad_settings_are_refused_with_the_cause() {
    for (profile, settings, words) in [
        (ROCE, Settings { mtu: Some(351), ..quick() }, "MTU must be from 352"),
        (ROCE, Settings { mtu: Some(u32::MAX), ..quick() }, "MTU must be from 352"),
        (ROCE, Settings { mac: Some([1; 6]), ..quick() }, "multicast"),
        (ROCE, Settings { address: "::ffff:224.0.0.1".parse().ok(), ..quick() }, "own address"),
        (ROCE, Settings { command_timeout: Duration::MAX, ..quick() }, "at most a day"),
        (ROCE, Settings { health_interval: Duration::ZERO, ..quick() }, "over zero"),
        (INFINIBAND, Settings { mtu: Some(1500), ..quick() }, "port is InfiniBand"),
    ] {
        let rig = Rig::new(profile);
        assert_error(rig.try_open(&settings), ErrorKind::InvalidInput, words);
        rig.assert_all_freed();
    }
}

#[test]
fn an_ethernet_function_without_roce_says_so() {
    assert_error(
        Rig::with(ROCE, &[("roce", 0)]).try_open(&quick()),
        ErrorKind::Unsupported,
        "no RoCE",
    );
}

#[test]
fn an_infiniband_port_reads_the_same_through_its_vport_and_its_agent() {
    let [by_vport, by_agent] = [1, 0].map(|ib_virt| {
        let rig = Rig::with(INFINIBAND, &[("ib_virt", ib_virt)]);
        let card = rig.open();
        rig.model.with_device(|device| device.set_partition_keys(&[0x7fff, 0, 0x8005]));
        let port = card.port(1).unwrap();
        assert_eq!(rig.sent(opcode::MAD_IFC).is_empty(), ib_virt == 1);
        assert_eq!(port.lid, rig.model.station().lid());
        port
    });
    assert_eq!((by_vport.state, by_vport.mtu, by_vport.gids.len()), (PortState::Active, 4096, 1));
    assert_eq!(by_vport.pkeys[..4], [0x7fff, 0, 0x8005, 0]);
    assert_eq!(by_vport, by_agent);
}

#[test]
fn a_link_flap_gives_events_and_shows_in_the_port() {
    for profile in [ROCE, INFINIBAND] {
        let rig = Rig::new(profile);
        let card = rig.open();
        for (plugged, state) in [(false, PortState::Down), (true, PortState::Active)] {
            assert_eq!(card.poll_event(), None);
            rig.model.with_device(|device| device.set_cable(plugged));
            assert_eq!(card.poll_event(), Some(Event::PortChanged { port: 1 }));
            assert_eq!(card.port(1).unwrap().state, state);
        }
    }
}

#[test]
fn a_roce_path_needs_a_mac_and_an_address_of_our_family() {
    let card = Rig::new(ROCE).open();
    let good = PathRequest { mac: MAC, ..path_to_self(&card.port(1).unwrap()) };
    assert_eq!(card.resolve_path(&good).unwrap().next_hop, MAC);
    let unreachable = ErrorKind::Unreachable;
    assert_error(card.resolve_path(&PathRequest { mac: [0; 6], ..good }), unreachable, "no ARP");
    let gid = "2001:db8::1".parse().unwrap();
    assert_error(card.resolve_path(&PathRequest { gid, ..good }), unreachable, "no path from");
    let source = GidEntry { index: 9, ..good.source };
    let foreign = card.resolve_path(&PathRequest { source, ..good });
    assert_error(foreign, ErrorKind::InvalidInput, "not the port's address");
}

#[test]
fn an_infiniband_path_needs_a_lid_and_is_global_only_between_subnets() {
    let card = Rig::new(INFINIBAND).open();
    let good = path_to_self(&card.port(1).unwrap());
    assert!(!card.resolve_path(&good).unwrap().global);
    let gid = "fec0:0:0:7::1".parse().unwrap();
    assert!(card.resolve_path(&PathRequest { gid, ..good }).unwrap().global);
    let unmanaged = card.resolve_path(&PathRequest { lid: 0, ..good });
    assert_error(unmanaged, ErrorKind::Unreachable, "subnet manager");
}
