//! The limits that only traffic meets: full rings, and the largest requests, keys and messages.

use bellpull::raw::Operation;
use bellpull::raw::internal::plan::{Feature, Transport};
use bellpull_driver::format::cqe_syndrome::{LOCAL_LENGTH_ERR, LOCAL_QP_OP_ERR};
use bellpull_driver::format::wqe_size::{BB, DS};

use crate::compat::checks::cargo::{Cargo, MARGIN, SOURCE, TARGET, bytes, pieces};
use crate::compat::end::{Ask, Op, Shape, Work};
use crate::compat::link::{Bench, Link};
use crate::compat::problem::{Problem, Result};

/// The provider's deepest ring.
const DEEPEST: u32 = 1 << 15;

/// The deepest ring that the card claims and the provider can drive.
fn deepest(bench: &Bench, claim: u32) -> u32 {
    1 << claim.min(DEEPEST).min(bench.subject.claims().max_cq_entries / 2).max(2).ilog2()
}

pub fn full_send_ring(bench: &Bench, transport: Transport) -> Result<String> {
    const LEN: usize = 8;
    let send_depth = deepest(bench, bench.subject.claims().max_send_blocks);
    // With its address vector, a DC write takes two blocks.
    let count = send_depth as usize / if transport == Transport::Dc { 2 } else { 1 };
    bench.subject.afford(8 * BB * send_depth as usize)?;
    bench.linked(
        Shape { send_depth, window: count * LEN + MARGIN, ..Shape::new(transport) },
        |link| {
            let (source, window) =
                (link.fresh(&[bytes(SOURCE, count * LEN)]), link.responder.opened.window);
            link.requester.ask(Ask::Paint(source))?;
            let write = |nth: usize| {
                Work::new(Op::Write, bytes(SOURCE + nth * LEN, LEN))
                    .to(window.at(TARGET + nth * LEN))
            };
            let quiet =
                Work { id: 2, times: count as u32 - 1, step: LEN, signalled: false, ..write(0) };
            link.requester.ask(Ask::Post(vec![quiet, write(count - 1)]))?;
            link.requester.success(1, Operation::Write, "the last write of a full send ring")?;
            link.responder.ask(Ask::Compare(link.image(&[bytes(TARGET, count * LEN)])))?;
            Ok(format!("{count} writes behind one doorbell verified"))
        },
    )
}

pub fn full_receive_ring(bench: &Bench, transport: Transport) -> Result<String> {
    let claims = bench.subject.claims();
    let recv_depth = deepest(bench, claims.max_srq_entries.min(claims.max_rq_entries));
    let (count, send_depth) =
        (recv_depth as usize - 1, deepest(bench, claims.max_send_blocks).min(256));
    bench.subject.afford(10 * BB * count)?;
    let shape =
        Shape { send_depth, recv_depth, window: count * BB + MARGIN, ..Shape::new(transport) };
    bench.linked(shape, |link| link.stream(count, send_depth as usize / 4))?;
    Ok(format!("{count} receives posted at once, filled in order and verified"))
}

pub fn reads_in_flight(bench: &Bench, transport: Transport) -> Result<String> {
    const LEN: usize = 100;
    const COUNT: usize = 128;
    let shape = Shape { reads: u32::MAX, send_depth: 2 * COUNT as u32, ..Shape::new(transport) };
    let count = COUNT.min(deepest(bench, bench.subject.claims().max_send_blocks) as usize / 2);
    bench.linked(shape, |link| {
        let source = link.fresh(&[bytes(SOURCE, count * LEN)]);
        link.responder.ask(Ask::Paint(source))?;
        let read =
            Work::new(Op::Read, bytes(TARGET, LEN)).to(link.responder.opened.window.at(SOURCE));
        link.requester.post(Work { id: 0, times: count as u32, step: LEN, ..read })?;
        for nth in 0..count {
            link.requester.success(nth as u64, Operation::Read, "one of many reads")?;
        }
        link.requester.ask(Ask::Compare(link.image(&[bytes(TARGET, count * LEN)])))?;
        Ok(format!("{count} reads posted at the advertised depth verified"))
    })
}

/// A write has the longest prefix, but a datagram can only be sent.
fn widest_op(link: &Link<'_>) -> Op {
    if link.shape.transport == Transport::Ud { Op::Send } else { Op::Write }
}

pub fn largest_wqe(bench: &Bench, transport: Transport) -> Result<String> {
    bench.linked(Shape::new(transport), |link| {
        let (op, ranges) = (widest_op(link), link.requester.opened.max_ranges);
        let inline = link.requester.opened.max_inline.min(link.longest());
        let context =
            |problem: Problem| problem.context("the largest WQE that the card advertises");
        link.carry(&Cargo::new(op, inline).inline()).map_err(context)?;
        link.carry(&Cargo { from: pieces(SOURCE, ranges, 4), ..Cargo::new(op, 4 * ranges) })
            .map_err(context)?;
        Ok(format!("{inline} bytes inline, and {ranges} ranges, verified"))
    })
}

/// A card need not check the size of a WQE, but then it must carry it out.
pub fn oversize_wqe(bench: &Bench, transport: Transport) -> Result<String> {
    bench.subject.need(transport)?;
    let claims = bench.subject.claims();
    let claim = claims
        .dc
        .filter(|_| transport == Transport::Dc)
        .map_or(claims.max_send_wqe, |dc| dc.max_send_wqe);
    if claim >= Shape::LARGEST_WQE {
        return Err(Problem::unsupported(format_args!("no request can be over {claim} bytes")));
    }
    bench.linked(Shape { oversize: true, ..Shape::new(transport) }, |link| {
        let len = link.requester.opened.max_inline;
        let source = link.fresh(&[bytes(SOURCE, len)]);
        link.requester.ask(Ask::Paint(source))?;
        let write =
            Work::new(Op::Write, bytes(SOURCE, len)).to(link.responder.opened.window.at(TARGET));
        link.requester.post(Work { inline: true, ..write })?;
        let has_failed = link.requester.completion(1, "a WQE over the limit")?.failure.is_some();
        let image = link.image(&[bytes(TARGET, len)]);
        link.responder.ask(Ask::Compare(if has_failed { image.blank() } else { image }))?;
        Ok(format!(
            "a WQE over {claim} bytes {}",
            if has_failed { "failed, and wrote nothing" } else { "worked" }
        ))
    })
}

pub fn largest_receive(bench: &Bench, transport: Transport) -> Result<String> {
    let recv_ranges = (bench.subject.claims().max_recv_wqe.min(512) / DS as u32).max(2) - 1;
    bench.linked(Shape { recv_ranges, ..Shape::new(transport) }, |link| {
        let count = recv_ranges as usize;
        link.carry(&Cargo { into: pieces(TARGET, count, 7), ..Cargo::new(Op::Send, 7 * count) })?;
        Ok(format!("a receive of {count} ranges verified"))
    })
}

pub fn key_ranges(bench: &Bench) -> Result<String> {
    bench.linked(Shape::new(Transport::Rc).with(Feature::IndirectKeys), |link| {
        let count = link.responder.opened.max_key_ranges;
        let from = pieces(SOURCE, count, 9);
        let through = Some(link.responder.bind(&from)?);
        link.carry(&Cargo { from, through, ..Cargo::new(Op::Read, 9 * count) })?;
        Ok(format!("a read through a key of {count} ranges verified"))
    })
}

pub fn longest_message(bench: &Bench, oversize: bool) -> Result<String> {
    let claim = bench.subject.claims().max_message as usize;
    if oversize && claim > 1 << 30 {
        return Err(Problem::unsupported("no range can be over 2 GiB"));
    }
    let window = claim.min(1 << 30) + MARGIN;
    // Each window is under two keys.
    bench.subject.afford(4 * window)?;
    bench.linked(Shape { window, oversize, ..Shape::new(Transport::Rc) }, |link| {
        let len = link.longest();
        if oversize {
            link.requester
                .post(Work::new(Op::Write, bytes(SOURCE, len)).to(link.responder.opened.window))?;
            let what = format!("a write of {len} bytes, over its limit");
            return link.requester.failure(1, &[LOCAL_LENGTH_ERR, LOCAL_QP_OP_ERR], &what);
        }
        [Op::Write, Op::Read]
            .into_iter()
            .try_for_each(|op| link.carry(&Cargo::new(op, len)).map(drop))?;
        Ok(format!("a write and a read of {len} bytes verified"))
    })
}
