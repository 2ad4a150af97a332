//! The two wires, their addresses and their faults.

use std::net::{IpAddr, Ipv6Addr, UdpSocket};
use std::time::Instant;

use bellpull_driver::card::Path;
use bellpull_driver::format::wqe_opcode::*;
use bellpull_driver::format::*;
use bellpull_model::{Fabric, Fault, Model};

use crate::bench::*;
use crate::reliability::mixed_traffic;

const JUMBO: Options = Options { mtu: 4096, reads_out: 16, reads_in: 16, ..RC };

#[test]
fn bulk_traffic_on_udp_loses_nothing_on_either_link_layer() {
    for profile in [roce, infiniband] {
        let bench = Bench::on_udp(|| Model::builder(profile()));
        mixed_traffic(&bench, JUMBO, 8 << 20, 2);
        let [a, b] = [&bench.a, &bench.b].map(|node| node.model.statistics());
        assert_eq!((a.packets_sent, b.packets_discarded), (b.packets_received, 0));
        assert!(a.packets_sent > 2 * 2 * 2048);
    }
}

#[test]
fn a_packet_for_another_mac_gid_or_lid_is_dropped() {
    let misleading: [(_, fn(&mut Path)); 4] = [
        (roce(), |path| path.next_hop[2] ^= 1),
        (roce(), |path| path.next_hop[0] ^= 4),
        (roce(), |path| path.request.gid = (path.request.gid.to_bits() ^ 1 << 16).into()),
        (infiniband(), |path| path.request.lid ^= 0x2000),
    ];
    for (profile, mislead) in misleading {
        let builder = || Model::builder(profile.clone());
        for bench in [Bench::in_memory(builder), Bench::on_udp(builder)] {
            let (mut a, mut b) = (bench.a.qp(UD, None), bench.b.qp(UD, None));
            b.post_receive(&[bench.b.region(&[0; 41], LOCAL).whole()]);
            let right = bench.a.path_to(&bench.b.port());
            let mut wrong = right;
            mislead(&mut wrong);
            a.post(SEND, &[datagram(&wrong, b.object.number, QKEY)]);
            a.post(SEND, &[datagram(&right, b.object.number, QKEY), inline(&[1])]);
            assert_eq!(bench.done(&mut b).len(), 41);
        }
    }
}

#[test]
fn damaged_datagrams_are_counted_and_harm_nothing() {
    let bench = Bench::on_udp(|| Model::builder(roce()));
    let stranger = UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = (bench.b.model.station().address, 4791);
    let lengths = [0, 3, 12, 16, 17, 80, 4200, 9000];
    for (seed, len) in lengths.into_iter().cycle().take(400).enumerate() {
        let tunnel = [0xff, b'b', b'p', 1];
        let start = if seed % 3 == 0 { &tunnel[..] } else { &[] };
        stranger.send_to(&[start, &pattern(len, seed as u64)].concat(), address).unwrap();
        bench.settle();
    }
    mixed_traffic(&bench, RC, 5000, 1);
    assert_eq!(bench.b.model.statistics().packets_discarded, 400);
}

#[test]
fn a_given_address_is_gid_0_and_a_bad_one_is_named() {
    let first = Node::new(Model::builder(roce()));
    let taken = first.model.station().address;
    assert_eq!(first.port().gids[0].gid.to_canonical(), taken);
    let error = |profile, address: IpAddr| {
        Model::builder(profile).address(address).build().unwrap_err().to_string()
    };
    assert!(error(roce(), taken).contains(&format!("{taken}, port 4791: Address already in use")));
    assert!(error(roce(), Ipv6Addr::UNSPECIFIED.into()).contains("one interface"));
    assert!(error(infiniband(), [127, 0, 200, 1].into()).contains("LID"));

    let (fabric, address) = (Fabric::new(), "2001:db8::7".parse::<Ipv6Addr>().unwrap());
    let node = Node::new(Model::builder(roce()).wire(&fabric).address(address.into()));
    assert_eq!(node.port().gids[0].gid, address);
}

#[test]
fn corruption_flips_one_bit_and_no_check_notices() {
    let bench = Bench::on_udp(|| Model::builder(roce()).fault(Fault::Corrupt(1.0)));
    let (mut a, _b) = bench.pair(RC);
    let target = bench.b.region(&[0; 50], ALL);
    a.post(RDMA_WRITE, &[target.remote(0), inline(&[0; 50])]);
    bench.done(&mut a);
    assert_eq!(target.bytes().iter().map(|byte| byte.count_ones()).sum::<u32>(), 1);
}

#[test]
fn duplication_and_reordering_show_in_datagrams() {
    for (fault, expected) in
        [(Fault::Duplicate(1.0), vec![1, 1, 2, 2, 3, 3]), (Fault::Reorder(1.0), vec![2, 1, 3])]
    {
        let bench = Bench::in_memory(|| Model::builder(roce()).fault(fault));
        let (mut a, mut b) = (bench.a.qp(UD, None), bench.b.qp(UD, None));
        let target = bench.b.region(&[0; 40], LOCAL);
        (0..8).for_each(|_| b.post_receive(&[target.whole()]));
        let to_b = [datagram(&bench.a.path_to(&bench.b.port()), b.object.number, QKEY)];
        (1..=3).for_each(|number| a.post_with(SEND_IMM, ctrl_flags::CQ_UPDATE, number, &to_b));
        bench.settle();
        let arrived = std::iter::from_fn(|| b.cq.poll()).map(|done| done.cqe.imm_inval_pkey.get());
        assert_eq!(arrived.collect::<Vec<_>>(), expected);
    }
}

#[test]
#[ignore = "a measurement: run it with --ignored --nocapture"]
fn bulk_rate() {
    for (wire, bench) in
        [("memory", Bench::new()), ("UDP", Bench::on_udp(|| Model::builder(roce())))]
    {
        let (mut a, _b) = bench.pair(JUMBO);
        let len = 256 << 20;
        let (near, far) =
            (bench.a.region(&vec![1; len], LOCAL), bench.b.region(&vec![0; len], ALL));
        for (name, opcode) in [("write", RDMA_WRITE), ("read", RDMA_READ)] {
            let start = Instant::now();
            a.post(opcode, &[far.remote(0), near.whole()]);
            bench.done(&mut a);
            println!("{wire}, {name}: {:.2} GB/s", len as f64 / start.elapsed().as_nanos() as f64);
        }
    }
}
