use std::collections::HashSet;

use super::*;
use crate::format::*;

fn hex(text: &str) -> Vec<u8> {
    let word = |word| u32::from_str_radix(word, 16).unwrap().to_be_bytes();
    text.split_whitespace().flat_map(word).collect()
}

#[test]
fn a_command_comes_back_as_nested_fields_and_array_entries() {
    let mut input = vec![0; create_qp_in::PAS.bytes_with(2)];
    mbox_in::OPCODE.set(&mut input, opcode::CREATE_QP);
    mbox_in::UID.set(&mut input, 3u32);
    ads::RLID.set(qpc::PRIMARY_ADDRESS_PATH.of_mut(create_qp_in::QPC.of_mut(&mut input)), 9u32);
    create_qp_in::PAS.set64(&mut input, 1, 0x7000);
    input[15] = 1;
    assert_eq!(
        command(&input).to_string(),
        "CREATE_QP uid=0x3 qpc.primary_address_path.rlid=0x9 pas[1]=0x7000 unnamed_at_0x60=0x1"
    );
}

#[test]
fn an_answer_is_read_by_the_page_that_its_command_asked_for() {
    let (input, mut output) = (hex("01000000 00000007"), vec![0; query_hca_cap_out::BYTES]);
    atomic_caps::ATOMIC_OPERATIONS.set(query_hca_cap_out::CAPABILITY.of_mut(&mut output), 3u32);
    let text = answer(&input, &output).to_string();
    assert_eq!(text, "QUERY_HCA_CAP atomic_caps.atomic_operations=0x3");
    assert_eq!(command(&hex("fffe0000 0 5")).to_string(), "0xfffe unnamed_at_0x40=0x5");
}

#[test]
fn no_bit_of_a_command_is_lost() {
    let mut input = vec![0; create_mkey_in::BYTES + 16];
    mbox_in::OPCODE.set(&mut input, opcode::CREATE_MKEY);
    let mut seen = HashSet::from([command(&input).to_string()]);
    for bit in 0..input.len() * 8 {
        input[bit / 8] ^= 1 << (bit % 8);
        assert!(seen.insert(command(&input).to_string()), "bit {bit}");
        input[bit / 8] ^= 1 << (bit % 8);
    }
}

#[test]
fn a_request_comes_back_as_its_segments_without_stale_bytes() {
    let write = hex("00000509 00012303 8 cafe  0 1000 77 0  80000002 6869eeee e e  e e e e");
    assert_eq!(
        send(&write, Queue::Connected).to_string(),
        "RDMA_WRITE_IMM ctrl.index=0x5 ctrl.qpn=0x123 ctrl.ds=0x3 ctrl.fm_ce_se=0x8 \
         ctrl.imm=0xcafe raddr.raddr=0x1000 raddr.rkey=0x77 inline[0].byte_count=0x80000002 \
         inline[0].data=6869"
    );
    let datagram = hex("a 103 0 0  11 0 42 7  8 55 0 2000");
    assert_eq!(
        send(&datagram, Queue::Datagram).to_string(),
        "SEND ctrl.qpn=0x1 ctrl.ds=0x3 av.qkey=0x11 av.dqp_dct=0x42 av.rlid=0x7 \
         data[0].byte_count=0x8 data[0].lkey=0x55 data[0].addr=0x2000"
    );
    assert_eq!(
        receive(&hex("1 0 0 0  8 55 0 2000  0 100 0 0  e e e e"), Queue::SharedReceive).to_string(),
        "RECEIVE next.next_wqe_index=0x1 data[0].byte_count=0x8 data[0].lkey=0x55 \
         data[0].addr=0x2000 data[1].lkey=0x100"
    );
}

#[test]
fn cut_and_overfull_inputs_keep_their_names() {
    for len in [2, 4, 7, 16, 19, 33, 70, 300] {
        let mut bytes = vec![0xff; len];
        for known in COMMANDS {
            mbox_in::OPCODE.set(&mut bytes, known.opcode);
            assert_eq!(command(&bytes).name, known.name);
            assert_eq!(answer(&bytes, &bytes).name, known.name);
        }
        for queue in [Queue::Connected, Queue::Datagram, Queue::SharedReceive] {
            assert!(len < 4 || !receive(&bytes, queue).fields.is_empty());
            for known in wqe_opcode::GROUP.constants.iter().filter(|_| len >= 4) {
                bytes[3] = known.value as u8;
                assert_eq!(send(&bytes, queue).name, known.name);
            }
        }
    }
}
