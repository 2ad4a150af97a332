//! Each advertised limit: the card must take that much, and refuse more.

mod traffic;

use bellpull::raw::internal::plan::Transport;
use bellpull_driver::card::{Capabilities, Receives};
use bellpull_driver::format::wqe_size::DS;

use super::cargo::{Cargo, MARGIN};
use super::objects::{Objects, SHORT_STRIDE, SMALL, refused, scoped};
use super::{List, RELIABLE};
use crate::compat::end::Op;
use crate::compat::link::Bench;
use crate::compat::problem::{Kind, Problem, Result, need};

/// A limit that a command meets. Sizes are powers of two, so one past is twice as much.
#[derive(Clone, Copy)]
struct Limit {
    name: &'static str,
    /// What is made, with `#` for its size.
    what: &'static str,
    claim: fn(&Capabilities) -> u32,
    make: fn(&mut Objects<'_>, u32) -> Result<()>,
}

fn log(size: u32) -> u8 {
    size.ilog2() as u8
}

fn send_ring(objects: &mut Objects<'_>, transport: Transport, size: u32) -> Result<()> {
    objects.qp_with(transport, |spec| spec.log_send_blocks = log(size)).map(drop)
}

fn own_ring(objects: &mut Objects<'_>, log_entries: u8, log_stride: u8) -> Result<()> {
    objects
        .qp_with(Transport::Ud, |spec| spec.receives = Receives::Own { log_entries, log_stride })
        .map(drop)
}

fn read_depths(objects: &mut Objects<'_>, transport: Transport, out: u32, back: u32) -> Result<()> {
    let qp = objects.qp(transport)?;
    objects.start_with(qp, transport, out, back)
}

const LIMITS: [Limit; 11] = [
    Limit {
        name: "rc.send_depth",
        what: "a send ring of # blocks",
        claim: |claims| claims.max_send_blocks,
        make: |objects, size| send_ring(objects, Transport::Rc, size),
    },
    Limit {
        name: "dc.send_depth",
        what: "a DC send ring of # blocks",
        claim: |claims| claims.max_send_blocks,
        make: |objects, size| send_ring(objects, Transport::Dc, size),
    },
    Limit {
        name: "ud.send_depth",
        what: "a UD send ring of # blocks",
        claim: |claims| claims.max_send_blocks,
        make: |objects, size| send_ring(objects, Transport::Ud, size),
    },
    Limit {
        name: "ud.recv_depth",
        what: "a receive ring of # entries",
        claim: |claims| claims.max_rq_entries,
        make: |objects, size| own_ring(objects, log(size), log(DS as u32)),
    },
    Limit {
        name: "ud.recv_wqe",
        what: "a receive WQE of # bytes",
        claim: |claims| claims.max_recv_wqe,
        make: |objects, size| own_ring(objects, SMALL, log(size)),
    },
    Limit {
        name: "srq_depth",
        what: "an SRQ of # entries",
        claim: |claims| claims.max_srq_entries,
        make: |objects, size| objects.srq(log(size), SHORT_STRIDE).map(drop),
    },
    Limit {
        name: "srq_wqe",
        what: "an SRQ entry of # bytes",
        claim: |claims| claims.max_recv_wqe,
        make: |objects, size| objects.srq(SMALL, log(size)).map(drop),
    },
    Limit {
        name: "rc.reads_out",
        what: "# reads outstanding as requester",
        claim: |claims| claims.max_reads_out,
        make: |objects, size| read_depths(objects, Transport::Rc, size, 1),
    },
    Limit {
        name: "rc.reads_in",
        what: "# reads outstanding as responder",
        claim: |claims| claims.max_reads_in,
        make: |objects, size| read_depths(objects, Transport::Rc, 1, size),
    },
    Limit {
        name: "dc.reads_out",
        what: "# DC reads outstanding",
        claim: |claims| claims.dc.map_or(0, |dc| dc.max_reads),
        make: |objects, size| read_depths(objects, Transport::Dc, size, 1),
    },
    Limit {
        name: "key_ranges",
        what: "an indirect key of # ranges",
        claim: |claims| claims.max_indirect_entries,
        make: |objects, size| objects.indirect_key(size).map(drop),
    },
];

/// The ring alone is 256 MiB on most cards.
const CQ_DEPTH: Limit = Limit {
    name: "cq_depth",
    what: "a CQ of # entries",
    claim: |claims| claims.max_cq_entries,
    make: |objects, size| objects.cq(log(size), 64).map(drop),
};

impl Limit {
    fn of(&self, size: u32) -> String {
        self.what.replace('#', &size.to_string())
    }

    fn advertised(&self, bench: &Bench) -> Result<u32> {
        let claim = (self.claim)(bench.subject.claims());
        need(claim > 0, self.what.replace('#', "any")).map(|()| 1 << claim.ilog2().min(30))
    }

    fn edge(&self, bench: &Bench) -> Result<String> {
        let size = self.advertised(bench)?;
        scoped(bench, |objects| match (self.make)(objects, size) {
            Ok(()) => Ok(format!("{}: accepted", self.of(size))),
            Err(problem) if problem.kind == Kind::Unsupported => Err(problem),
            Err(problem) => {
                Err(problem.context(format_args!("the card advertises {}", self.of(size))))
            }
        })
    }

    /// A refusal counts only if a small one is accepted.
    fn past(&self, bench: &Bench) -> Result<String> {
        let size = self.advertised(bench)?;
        scoped(bench, |objects| {
            (self.make)(objects, (size / 2).clamp(size.min(32), 64))?;
            refused(
                (self.make)(objects, 2 * size),
                format_args!("{}, over its limit", self.of(2 * size)),
            )
        })
    }
}

pub fn add(list: &mut List) {
    for limit in LIMITS {
        list.add(format_args!("{}.edge", limit.name), move |bench| limit.edge(bench));
        list.add(format_args!("{}.past", limit.name), move |bench| limit.past(bench));
    }
    list.add_each(&RELIABLE, "send_depth.full", traffic::full_send_ring);
    list.add_each(&Transport::ALL, "recv_depth.full", traffic::full_receive_ring);
    list.add_each(&RELIABLE, "reads_out.full", traffic::reads_in_flight);
    list.add_each(&Transport::ALL, "send_wqe.edge", traffic::largest_wqe);
    list.add_each(&RELIABLE, "send_wqe.past", traffic::oversize_wqe);
    list.add_each(&Transport::ALL, "recv_wqe.full", traffic::largest_receive);
    list.add("key_ranges.full", traffic::key_ranges);
    list.add_linked(&[Transport::Ud], "message.edge", |link| {
        link.carry(&Cargo::new(Op::Send, link.mtu()))
            .map(|_| format!("a datagram of {} bytes verified", link.mtu()))
    });
    list.add_exclusive("cq_depth.edge", |bench| CQ_DEPTH.edge(bench));
    list.add_exclusive("cq_depth.past", |bench| CQ_DEPTH.past(bench));
    list.add_exclusive("rc.message.edge", |bench| traffic::longest_message(bench, false));
    list.add_exclusive("rc.message.past", |bench| traffic::longest_message(bench, true));
    list.add_exclusive("qp_count", |bench| scoped(bench, qp_count));
}

/// The kernel and the firmware keep some for themselves, so the edge is not exact.
fn qp_count(objects: &mut Objects<'_>) -> Result<String> {
    let claim = objects.subject.claims().max_qps;
    objects.subject.afford(claim as usize * MARGIN)?;
    // They post nothing, so one ring does for all.
    let spec = objects.qp_spec(Transport::Rc)?;
    for count in 0..=claim {
        if let Err(problem) = objects.keep(objects.card.create_qp(&spec)) {
            if problem.kind != Kind::Refused || count < claim - claim / 8 {
                return Err(problem.context(format_args!(
                    "the card advertises {claim} queue pairs, and gave {count}"
                )));
            }
            return Ok(format!(
                "{count} of {claim} queue pairs were made, and the next was refused"
            ));
        }
    }
    Err(Problem::wrong(format_args!("the card accepted more than its {claim} queue pairs")))
}
