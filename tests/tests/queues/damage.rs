//! Completion entries that no sound card would write.

use bellpull::ErrorKind;
use bellpull::raw::{Device, Post};
use bellpull_driver::format::{Cqe, cqe, cqe_flags, cqe_opcode, wqe_opcode};
use bellpull_tests::bench::assert_says;
use proptest::prelude::*;

use crate::properties::seeded;
use crate::rig::{End, MEMORY, fill_ring, pair_with};

#[derive(Clone, Copy, Debug, Default)]
struct Entry {
    opcode: u8,
    flags: u8,
    wqe_opcode: u8,
    qpn: u32,
    counter: u16,
    len: u32,
}

/// Writes entry `index` of the first pass, with 0xee for any payload. The cards are never turned.
fn forge(end: &End, index: usize, entry: Entry) {
    let (ring, stride) = (end.card.seen().cqs[0], end.device.plan().cqe_size as usize);
    assert!((index + 1) * stride <= ring.len);
    let start = std::ptr::with_exposed_provenance_mut::<u8>(ring.start + index * stride);
    // SAFETY: the entry is inside a live ring, and any bytes are a `Cqe`.
    let cqe = unsafe {
        start.write_bytes(0xee, stride);
        &mut *start.add(stride - size_of::<Cqe>()).cast::<Cqe>()
    };
    cqe.sop_drop_qpn = (u32::from(entry.wqe_opcode) << cqe::WQE_OPCODE_SHIFT | entry.qpn).into();
    (cqe.wqe_counter, cqe.byte_cnt) = (entry.counter.into(), entry.len.into());
    cqe.op_own = entry.opcode << cqe::OPCODE_SHIFT | entry.flags & !cqe_flags::OWNER;
}

/// The only memory that the requests of [`busy_end`] may fill.
const FILLABLE: [(usize, usize); 4] = [(100, 16), (200, 8), (300, 8), (400, 8)];

/// An end with receives 0 and 1 posted, and requests at blocks 0 (of three blocks), 3 and 4.
fn busy_end(cqe_size: u32) -> End {
    let (mut a, b) = pair_with(Device::builder().cqe_size(cqe_size).recv_sges(2).send_depth(16));
    a.recv(&FILLABLE[..1], 10).unwrap();
    a.recv(&FILLABLE[1..3], 11).unwrap();
    a.qp.send_inline(&[0xff; 150], Post::signalled(0).more()).unwrap();
    a.read(&FILLABLE[3..], b.at(0), Post::signalled(3).more()).unwrap();
    a.write(&[(500, 64)], b.at(0), Post::signalled(4).more()).unwrap();
    a
}

#[test]
fn each_kind_of_impossible_entry_is_named_and_skipped() {
    use cqe_flags::{INLINE_SCATTER_32 as SHORT, INLINE_SCATTER_64 as LONG};
    use cqe_opcode::{REQ, REQ_ERR, RESP_ERR, RESP_SEND};
    let read = wqe_opcode::RDMA_READ;
    let mut a = busy_end(64);
    let qpn = a.qp.address().qpn;
    let entry =
        |opcode, flags, counter, len| Entry { opcode, flags, wqe_opcode: read, qpn, counter, len };
    let cases = [
        (Entry { qpn: qpn + 1024, ..entry(REQ, 0, 0, 0) }, "no such queue pair"),
        (Entry { qpn: 0, ..entry(REQ, 0, 0, 0) }, "QP 0"),
        (Entry { qpn: 0, ..entry(REQ_ERR, 0, 0, 0) }, "QP 0"),
        (entry(9, 0, 0, 0), "opcode is unknown"),
        (entry(REQ, 0, 1, 0), "no such request"),
        (entry(REQ, 0, 5, 0), "no such request"),
        (entry(REQ_ERR, 0, 16, 0), "no such request"),
        (entry(RESP_SEND, 0, 2, 1), "no such receive"),
        (entry(RESP_ERR, 0, 2, 0), "no such receive"),
        (entry(RESP_SEND, 0, 0, 17), "it is shorter"),
        (entry(RESP_SEND, SHORT, 1, 17), "it is shorter"),
        (entry(RESP_SEND, SHORT, 0, 33), "longer than an entry"),
        (entry(RESP_SEND, LONG, 0, 8), "longer than an entry"),
        (entry(REQ, SHORT, 0, 8), "does not fit the request"),
        (entry(REQ, 0, 0, 0), "no such request"),
    ];
    for (index, (entry, words)) in cases.into_iter().enumerate() {
        forge(&a, index, entry);
        let error = a.cq.poll().expect_err(words);
        assert_eq!(error.kind(), ErrorKind::Device);
        assert_says(&error, words);
    }
    assert!(a.bytes((0, MEMORY)).iter().all(|&byte| byte == 0));
    forge(&a, cases.len(), entry(REQ, SHORT, 3, 8));
    assert_eq!(a.cq.poll().unwrap().unwrap().id(), 3);
    a.take(400, &[0xee; 8]);
}

fn any_entry() -> impl Strategy<Value = (Entry, u8)> {
    let opcode = prop_oneof![Just(cqe_opcode::REQ), Just(cqe_opcode::RESP_SEND), 0..16u8];
    let wqe_opcode =
        prop_oneof![Just(wqe_opcode::RDMA_READ), Just(wqe_opcode::ATOMIC_FA), any::<u8>()];
    let counter = prop_oneof![4 => 0..6u16, 1 => any::<u16>()];
    let len = prop_oneof![3 => 0..20u32, 2 => 0..70u32, 1 => any::<u32>()];
    (opcode, 0..16u8, wqe_opcode, counter, len, 0..8u8).prop_map(
        |(opcode, flags, wqe_opcode, counter, len, whose)| {
            (Entry { opcode, flags, wqe_opcode, qpn: 0, counter, len }, whose)
        },
    )
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn random_entries_never_complete_a_request_twice_or_write_outside_its_ranges(
        long: bool,
        entries in prop::collection::vec(any_entry(), 60),
    ) {
        let mut a = busy_end(if long { 128 } else { 64 });
        let (qpn, mut open) = (a.qp.address().qpn, vec![0, 3, 4, 10, 11]);
        for (index, (entry, whose)) in entries.into_iter().enumerate() {
            let qpn = [0, qpn + 1024].get(usize::from(whose)).copied().unwrap_or(qpn);
            forge(&a, index, Entry { qpn, ..entry });
            if let Ok(Some(completion)) = a.cq.poll() {
                let at = open.iter().position(|&id| id == completion.id());
                prop_assert!(at.is_some(), "{completion:?}");
                open.remove(at.unwrap());
                _ = completion.result();
            }
        }
        FILLABLE.into_iter().for_each(|span| a.clear(span));
        prop_assert!(a.bytes((0, 4096)) == [0; 4096]);
        prop_assert!(a.qp.free() <= 16);
        let posted = open.iter().filter(|&&id| id >= 10).count();
        prop_assert_eq!(fill_ring(|id| a.recv(&[(0, 8)], id)) as usize, a.srq.capacity() - posted);
    }
}
