//! UD.

use bellpull_driver::format::wqe_opcode::*;
use bellpull_driver::format::*;
use bellpull_model::Model;

use crate::bench::*;

#[test]
fn a_datagram_lands_40_bytes_in_and_names_its_sender() {
    for (profile, ethernet) in [(roce(), true), (infiniband(), false)] {
        let bench = Bench::in_memory(|| Model::builder(profile.clone()));
        let (mut a, mut b) = (bench.a.qp(UD, None), bench.b.qp(UD, None));
        let target = bench.b.region(&[0xee; 45], LOCAL);
        b.post_receive(&[target.whole()]);
        a.post(
            SEND,
            &[datagram(&bench.a.path_to(&bench.b.port()), b.object.number, QKEY), inline(b"hello")],
        );
        let (done, bytes) = (bench.done(&mut b), target.bytes());
        let source = done.cqe.flags_rqpn.get();
        assert_eq!((done.len(), &bytes[40..]), (45, &b"hello"[..]));
        assert_eq!(source & cqe::NUMBER_MASK, a.object.number);
        assert_eq!(source >> cqe::GRH_SHIFT != 0, ethernet);
        if ethernet {
            // An IPv4 header: its version and length, its traffic class, and its source.
            assert_eq!(bytes[20..22], [0x45, 0x68]);
            assert_eq!(bytes[32..36], bench.a.model.station().gid().octets()[12..]);
        } else {
            assert_eq!((done.cqe.slid.get(), source >> cqe::SL_SHIFT), (bench.a.port().lid, 3));
            assert_eq!(bytes[..40], [0xee; 40]);
        }
    }
}

#[test]
fn a_datagram_with_the_wrong_key_or_no_receive_is_dropped_in_silence() {
    let bench = Bench::in_memory(|| Model::builder(infiniband()));
    let (mut a, mut b) = (bench.a.qp(UD, None), bench.b.qp(UD, None));
    let (path, qpn) = (bench.a.path_to(&bench.b.port()), b.object.number);
    let mut send = |qkey| {
        a.post(SEND, &[datagram(&path, qpn, qkey)]);
        bench.done(&mut a);
        bench.settle();
        bench.b.model.statistics().packets_discarded
    };
    assert_eq!(send(QKEY), 1);
    b.post_receive(&[bench.b.region(&[0; 40], LOCAL).whole()]);
    assert_eq!(send(QKEY + 1), 2);
    let set_keys = |a, b| {
        bench.a.model.with_device(|device| device.set_partition_keys(&[a]));
        bench.b.model.with_device(|device| device.set_partition_keys(&[b]));
    };
    set_keys(0x8001, 0x8002);
    assert_eq!(send(QKEY), 3);
    set_keys(0x0001, 0x0001);
    assert_eq!(send(QKEY), 4, "two limited members cannot talk");
    assert!(b.cq.poll().is_none());
    set_keys(0x0001, 0x8001);
    assert_eq!(send(QKEY), 4);
    assert!(b.cq.poll().is_some());
}

#[test]
fn a_datagram_over_the_mtu_fails_the_sends_and_spares_the_receives() {
    let bench = Bench::new();
    let (mut a, mut b) = (bench.a.qp(UD, None), bench.b.qp(UD, None));
    let memory = bench.a.region(&[0; 4097], LOCAL);
    let to_b = datagram(&bench.a.path_to(&bench.b.port()), b.object.number, QKEY);
    a.post_receive(&[memory.whole()]);
    a.post(SEND, &[to_b.clone(), memory.whole()]);
    a.post(SEND, &[to_b]);
    let syndromes = [bench.failure(&mut a), bench.failure(&mut a)];
    assert_eq!(syndromes, [cqe_syndrome::LOCAL_LENGTH_ERR, cqe_syndrome::WR_FLUSH_ERR]);
    b.post(SEND, &[datagram(&bench.b.path_to(&bench.a.port()), a.object.number, QKEY)]);
    assert_eq!(bench.done(&mut a).opcode(), cqe_opcode::RESP_SEND);
}
