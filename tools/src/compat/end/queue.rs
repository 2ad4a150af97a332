//! The queue of one end, of whichever transport, and posting to it.

use bellpull::raw::internal::plan::Transport;
use bellpull::raw::{
    Cq, DcDestination, DcInitiator, DcTarget, Post, QpAddress, RcQp, Remote, Sge, Srq,
    UdDestination, UdQp,
};
use bellpull_driver::error::Error;

use super::{Op, Role, Shape, Work};
use crate::compat::problem::{Problem, Result};

const QKEY: u32 = 0x0be1_c0a7;
const DC_KEY: u64 = 0x0be1_c0a7_0be1_c0a7;
/// It differs only in its upper half.
const WRONG_DC_KEY: u64 = DC_KEY ^ 1 << 40;

/// A destination comes with the right key, and then with a wrong one.
pub enum Queue {
    Rc(RcQp),
    Initiator(DcInitiator, Option<[DcDestination; 2]>),
    Target(DcTarget),
    Ud(UdQp, Option<[UdDestination; 2]>),
    Gone,
}

/// One request, ready to post. `inline` has the bytes of `sges`, if they go inside it.
pub struct Request<'a> {
    pub work: &'a Work,
    pub sges: &'a [Sge],
    pub inline: Option<Vec<u8>>,
    pub remote: Remote,
    pub post: Post,
}

fn unfit() -> Problem {
    Problem::other("this queue cannot do that")
}

impl Queue {
    pub fn new(cq: &Cq, srq: Option<&Srq>, shape: &Shape, role: Role) -> Result<Self> {
        Ok(match (shape.transport, role, srq) {
            (Transport::Rc, _, None) => Self::Rc(cq.rc_qp().build()?),
            (Transport::Rc, _, Some(srq)) => Self::Rc(cq.rc_qp().srq(srq).build()?),
            (Transport::Dc, Role::Responder, Some(srq)) => {
                Self::Target(cq.dc_target(srq, DC_KEY).mtu(shape.mtu.unwrap_or(4096)).build()?)
            }
            (Transport::Dc, ..) => {
                Self::Initiator(cq.dc_initiator().mtu(shape.mtu.unwrap_or(4096)).build()?, None)
            }
            (Transport::Ud, ..) => Self::Ud(cq.ud_qp(QKEY).build()?, None),
        })
    }

    pub fn address(&self) -> Option<QpAddress> {
        match self {
            Self::Rc(qp) => Some(qp.address()),
            Self::Target(target) => Some(target.address()),
            Self::Ud(qp, _) => Some(qp.address()),
            Self::Initiator(..) | Self::Gone => None,
        }
    }

    pub fn connect(&mut self, peer: &QpAddress) -> Result<()> {
        match self {
            Self::Rc(qp) => qp.connect(peer)?,
            Self::Initiator(qp, to) => {
                *to = Some([qp.destination(peer, DC_KEY)?, qp.destination(peer, WRONG_DC_KEY)?]);
            }
            Self::Ud(qp, to) => {
                *to = Some([qp.destination(peer, QKEY)?, qp.destination(peer, QKEY + 1)?])
            }
            Self::Target(_) | Self::Gone => return Err(unfit()),
        }
        Ok(())
    }

    /// # Safety
    /// The ranges must outlive the queue, and have no slices.
    pub unsafe fn post(&mut self, request: &Request<'_>) -> Result<()> {
        let &Request { work, sges, remote, post, .. } = request;
        let (inline, nth) = (request.inline.as_deref(), usize::from(work.intruding));
        let result = || sges.first().copied().ok_or_else(unfit);
        // SAFETY: the caller's promise.
        let posted: Result<(), Error> = unsafe {
            match (self, work.op, inline) {
                (Self::Rc(qp), Op::Send, Some(data)) => qp.send_inline(data, post),
                (Self::Rc(qp), Op::Send, None) => qp.send(sges, post),
                (Self::Rc(qp), Op::Write, Some(data)) => qp.write_inline(data, remote, post),
                (Self::Rc(qp), Op::Write, None) => qp.write(sges, remote, post),
                (Self::Rc(qp), Op::Read, _) => qp.read(sges, remote, post),
                (Self::Rc(qp), Op::FetchAdd(add), _) => qp.fetch_add(result()?, remote, add, post),
                (Self::Rc(qp), Op::CompareSwap { expected, new }, _) => {
                    qp.compare_swap(result()?, remote, expected, new, post)
                }
                (Self::Initiator(qp, Some(to)), op, inline) => match (op, inline, &to[nth]) {
                    (Op::Send, Some(data), to) => qp.send_inline(data, to, post),
                    (Op::Send, None, to) => qp.send(sges, to, post),
                    (Op::Write, Some(data), to) => qp.write_inline(data, remote, to, post),
                    (Op::Write, None, to) => qp.write(sges, remote, to, post),
                    (Op::Read, _, to) => qp.read(sges, remote, to, post),
                    (Op::FetchAdd(add), _, to) => qp.fetch_add(result()?, remote, add, to, post),
                    (Op::CompareSwap { expected, new }, _, to) => {
                        qp.compare_swap(result()?, remote, expected, new, to, post)
                    }
                    (Op::Recv, ..) => return Err(unfit()),
                },
                (Self::Ud(qp, Some(to)), Op::Send, Some(data)) => {
                    qp.send_inline(data, &to[nth], post)
                }
                (Self::Ud(qp, Some(to)), Op::Send, None) => qp.send(sges, &to[nth], post),
                _ => return Err(unfit()),
            }
        };
        Ok(posted?)
    }

    pub fn fail(&mut self) -> Result<()> {
        match self {
            Self::Rc(qp) => Ok(qp.fail()?),
            Self::Ud(qp, _) => Ok(qp.fail()?),
            _ => Err(unfit()),
        }
    }

    pub fn reset(&mut self) -> Result<()> {
        let Self::Initiator(qp, _) = self else { return Err(unfit()) };
        Ok(qp.reset()?)
    }

    pub fn destroy(&mut self) -> Result<()> {
        Ok(match std::mem::replace(self, Self::Gone) {
            Self::Rc(qp) => qp.destroy(),
            Self::Initiator(qp, _) => qp.destroy(),
            Self::Target(target) => target.destroy(),
            Self::Ud(qp, _) => qp.destroy(),
            Self::Gone => Ok(()),
        }?)
    }
}
