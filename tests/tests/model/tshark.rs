//! The packet capture, as Wireshark's dissectors read it.

use std::path::Path;
use std::process::Command;

use bellpull_driver::format::wqe_opcode::*;
use bellpull_driver::format::*;
use bellpull_model::{Fabric, Model, Profile};
use bellpull_tests::needs::fetched;

use crate::bench::*;

/// Each packet's summary, and those of `fields` that it has. No packet may be malformed.
fn dissect(tshark: &Path, capture: &Path, fields: &[&str]) -> Vec<String> {
    let mut command = Command::new(tshark.join("bin/tshark"));
    command.env("WIRESHARK_CONFIG_DIR", capture.with_extension("none"));
    command.args(["-n", "-o", "ip.check_checksum:TRUE", "-T", "fields", "-r"]).arg(capture);
    for field in ["_ws.malformed"].iter().chain(fields) {
        command.args(["-e", field]);
    }
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(text.lines().all(|line| line.starts_with('\t')), "malformed:\n{text}");
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

/// Captures one of each operation at both ends, and gives the bench and the target's memory.
fn capture(profile: &Profile, addresses: [&str; 2], folder: &Path) -> (Bench, Region) {
    let fabric = Fabric::with_virtual_clock();
    let [a, b] = [("a", addresses[0]), ("b", addresses[1])].map(|(name, address)| {
        let builder = Model::builder(profile.clone()).wire(&fabric).pcap(folder.join(name));
        Node::new(builder.address(address.parse().unwrap()))
    });
    let bench = Bench { a, b, fabric: Some(fabric) };
    let (mut a, mut b) = bench.pair(RC);
    let (near, far) = (bench.a.region(&[1; 2500], LOCAL), bench.b.region(&[0; 2500], ALL));
    b.post_receive(&[far.whole()]);
    b.post_receive(&[]);
    for (opcode, segments) in [
        (SEND, vec![near.whole()]),
        (RDMA_WRITE_IMM, vec![far.remote(8), near.part(0, 33)]),
        (RDMA_READ, vec![far.remote(0), near.whole()]),
        (ATOMIC_CS, vec![far.remote(0), operands(6, 5), near.part(0, 8)]),
        (RDMA_WRITE, vec![far.remote(1), near.whole()]),
    ] {
        a.post_with(opcode, ctrl_flags::CQ_UPDATE, 0xabcd, &segments);
        bench.wait(&mut a);
    }
    let mut sender = bench.a.qp(UD, None);
    sender.post(SEND, &[datagram(&bench.a.path_to(&bench.b.port()), 77, QKEY), inline(&[1; 9])]);
    bench.done(&mut sender);
    (bench, far)
}

#[test]
fn tshark_reads_each_header_as_it_was_meant() {
    let Some(tshark) = fetched("tshark") else { return };
    let ipv4 = ["ip.src", "ip.dsfield", "ip.checksum.status", "udp.dstport"];
    let ipv6 = ["ipv6.dst", "ipv6.tclass", "udp.dstport"];
    let lrh = ["infiniband.lrh.slid", "infiniband.lrh.dlid", "infiniband.lrh.sl"];
    for (profile, addresses, link_fields, link) in [
        (roce(), ["10.0.0.1", "10.0.0.2"], &ipv4[..], "10.0.0.1 0x68 1 4791"),
        (roce(), ["2001:db8::1", "2001:db8::2"], &ipv6, "2001:db8::2 0x00000068 4791"),
        (infiniband(), ["10.0.0.1", "10.0.0.2"], &lrh, "1 2 3"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let (_bench, far) = capture(&profile, addresses, folder.path());
        let fields = "bth.opcode bth.psn bth.padcnt reth.va reth.r_key reth.dmalen immdt \
                      atomiceth.swapdt atomiceth.cmpdt deth.q_key aeth.syndrome aeth.msn \
                      atomicacketh.origremdt";
        let fields: Vec<_> =
            fields.split_whitespace().map(|name| format!("infiniband.{name}")).collect();
        let fields: Vec<_> = fields.iter().map(String::as_str).collect();
        let at = |offset| format!("{:#018x} {:#010x}", far.address(offset), far.key.number);

        let requests = [
            "0 16777213 0".into(),
            "1 16777214 0".into(),
            "2 16777215 0".into(),
            format!("11 0 3 {} 33 0000abcd,0000abcd", at(8)),
            format!("12 1 0 {} 2500", at(0)),
            format!("19 4 0 {} 6 5", at(0)),
            format!("6 5 0 {} 2500", at(1)),
            "7 6 0".into(),
            "8 7 0".into(),
            format!("100 0 3 {QKEY:#018x}"),
        ];
        let all = [link_fields, &fields].concat();
        let seen = dissect(&tshark, &folder.path().join("a"), &all);
        assert_eq!(seen, requests.map(|request| format!("{link} {request}")));

        let original = u64::from_ne_bytes([1; 8]);
        let atomic = format!("18 4 0 31 4 {original}");
        let responses = [
            "17 16777215 0 31 1",
            "17 0 0 31 2",
            "13 1 0 31 3",
            "14 2 0",
            "15 3 0 31 3",
            &atomic,
            "17 5 0 98 4",
        ];
        assert_eq!(dissect(&tshark, &folder.path().join("b"), &fields), responses);
    }
}
