use super::*;

const MTU: u32 = 1024;
const REMOTE: u64 = 1 << 40;

fn hold(pacer: &mut Pacer, opcode: u32, send_flags: u32, ranges: &[(u64, u32)]) {
    let ranges =
        Vec::from_iter(ranges.iter().map(|&(addr, length)| Range { addr, length, lkey: 1 }));
    let mut wr = SendWr::default();
    (wr.opcode, wr.send_flags, wr.remote_addr) = (opcode, send_flags, REMOTE);
    wr.num_sge = ranges.len() as u32;
    // SAFETY: the tests' atomics name a word that outlives the pacer.
    unsafe { pacer.hold(&wr, &ranges) };
}

/// Its opcode, remote offset and ranges.
type Piece = (u32, u64, Vec<(u64, u32)>);

fn due(pacer: &mut Pacer) -> Vec<Piece> {
    let mut ranges = [Range::default(); 4];
    Vec::from_iter(std::iter::from_fn(|| {
        let wr = pacer.next(&mut ranges)?;
        assert_eq!(wr.send_flags, ibv_send::SIGNALED);
        let own = ranges[..wr.num_sge as usize].iter().map(|range| (range.addr, range.length));
        Some((wr.opcode, wr.remote_addr - REMOTE, own.collect()))
    }))
}

fn opcodes(pacer: &mut Pacer) -> Vec<u32> {
    due(pacer).into_iter().map(|piece| piece.0).collect()
}

fn complete(pacer: &mut Pacer, status: u8) -> (Verdict, u8, u32) {
    let mut wc = Wc { status: status.into(), ..Wc::default() };
    (pacer.completed(&mut wc), wc.status as u8, wc.byte_len)
}

fn succeed(pacer: &mut Pacer) -> Verdict {
    complete(pacer, status::SUCCESS).0
}

#[test]
fn a_read_goes_in_packets_as_there_is_room_and_completes_once() {
    let (mut pacer, read) = (Pacer::new(2, MTU), ibv_wr::RDMA_READ);
    hold(&mut pacer, read, ibv_send::SIGNALED, &[(0, 1030), (5000, 2000), (9000, 7)]);
    hold(&mut pacer, ibv_wr::SEND, 0, &[(100, 5000)]);
    assert_eq!(due(&mut pacer), [(read, 0, vec![(0, 1024)]), (read, 1024, vec![(1024, 6)])]);
    assert_eq!([succeed(&mut pacer), succeed(&mut pacer)], [Verdict::Silent, Verdict::Silent]);
    let rest = [(read, 1030, vec![(5000, 1024)]), (read, 2054, vec![(6024, 976), (9000, 7)])];
    assert_eq!(due(&mut pacer), rest);
    assert_eq!(succeed(&mut pacer), Verdict::Silent);
    assert_eq!(due(&mut pacer), [(ibv_wr::SEND, 0, vec![(100, 5000)])]);
    assert_eq!(complete(&mut pacer, status::SUCCESS), (Verdict::Report, status::SUCCESS, 3037));
    assert_eq!(succeed(&mut pacer), Verdict::Silent);
}

#[test]
fn a_read_whose_piece_fails_ends_once_with_that_cause_and_the_rest_is_flushed() {
    let mut pacer = Pacer::new(2, MTU);
    hold(&mut pacer, ibv_wr::RDMA_READ, 0, &[(0, 1 << 30)]);
    hold(&mut pacer, ibv_wr::SEND, 0, &[]);
    assert_eq!(due(&mut pacer).len(), 2);
    for status in [status::REM_ACCESS_ERR, status::WR_FLUSH_ERR] {
        assert_eq!(complete(&mut pacer, status).0, Verdict::Silent);
    }
    assert_eq!(opcodes(&mut pacer), [ibv_wr::RDMA_READ, ibv_wr::SEND]);
    for status in [status::REM_ACCESS_ERR, status::WR_FLUSH_ERR] {
        assert_eq!(complete(&mut pacer, status::WR_FLUSH_ERR), (Verdict::Report, status, 0));
    }
}

#[test]
fn a_fence_and_a_write_of_no_bytes_wait_for_the_reads_before_them() {
    for (flags, ranges) in [(ibv_send::FENCE, &[(0, 8)][..]), (0, &[])] {
        let mut pacer = Pacer::new(16, MTU);
        hold(&mut pacer, ibv_wr::RDMA_READ, 0, &[(0, 8)]);
        hold(&mut pacer, ibv_wr::SEND, 0, &[]);
        hold(&mut pacer, ibv_wr::RDMA_WRITE, flags, ranges);
        assert_eq!(opcodes(&mut pacer), [ibv_wr::RDMA_READ, ibv_wr::SEND]);
        succeed(&mut pacer);
        assert_eq!(opcodes(&mut pacer), [ibv_wr::RDMA_WRITE]);
    }
}

#[test]
fn an_atomic_waits_a_round_trip_behind_a_send_and_fails_if_its_value_never_lands() {
    let word = std::cell::Cell::new(9u64);
    let range = [(word.as_ptr().expose_provenance() as u64, 8)];
    let (mut pacer, add) = (Pacer::new(16, MTU), ibv_wr::ATOMIC_FETCH_AND_ADD);
    hold(&mut pacer, ibv_wr::SEND, 0, &[]);
    (0..2).for_each(|_| hold(&mut pacer, add, ibv_send::SIGNALED, &range));
    hold(&mut pacer, ibv_wr::SEND, 0, &[]);
    for opcode in [ibv_wr::SEND, ibv_wr::ATOMIC_CMP_AND_SWP] {
        assert_eq!(opcodes(&mut pacer), [opcode]);
        assert_eq!(succeed(&mut pacer), Verdict::Silent);
    }
    assert_eq!(opcodes(&mut pacer), [add]);
    word.set(5);
    assert_eq!(complete(&mut pacer, status::SUCCESS), (Verdict::Report, status::SUCCESS, 8));

    assert_eq!(opcodes(&mut pacer), [add, ibv_wr::SEND]);
    assert_eq!(complete(&mut pacer, status::SUCCESS), (Verdict::Stop, status::BAD_RESP_ERR, 0));
    assert_eq!(complete(&mut pacer, status::SUCCESS), (Verdict::Report, status::WR_FLUSH_ERR, 0));
    assert_eq!(word.get(), 5);
}
