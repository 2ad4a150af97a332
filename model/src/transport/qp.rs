//! A queue pair: what its context says, and how far each half has come.

use bellpull_driver::format::*;

use super::dc_target::Source;
use super::replies::Responder;
use super::requests::Requester;
use crate::device::Device;
use crate::queues::Failure;
use crate::queues::cq::Completion;
use crate::queues::keys::{Access, Right};
use crate::queues::receive::ReceiveRing;
use crate::queues::send::SendRing;
use crate::wire::Psn;
use crate::wire::packet::{DcHeader, Transport};
use crate::wire::route::Route;

/// The user index with which a QP asks for the older CQE format, which has none.
const NO_USER_INDEX: u32 = qpc::USER_INDEX.max();
const SMALLEST_MTU: u32 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Service {
    Rc,
    Uc,
    Ud,
    /// The kernel's UD queue pair for management datagrams.
    Gsi,
    /// The kernel's queue pair for changing keys, which sends nothing.
    Umr,
    /// A DC initiator.
    Dci,
    /// What serves one initiator for a DC target. Software never sees it.
    DcConnection,
}

impl Service {
    pub fn transport(self) -> Option<Transport> {
        match self {
            Self::Rc => Some(Transport::Rc),
            Self::Uc => Some(Transport::Uc),
            Self::Ud | Self::Gsi => Some(Transport::Ud),
            Self::Dci | Self::DcConnection => Some(Transport::Dc),
            Self::Umr => None,
        }
    }

    pub fn is_connected(self) -> bool {
        matches!(self, Self::Rc | Self::Uc)
    }

    /// Whether its requests are acknowledged.
    pub fn is_reliable(self) -> bool {
        matches!(self, Self::Rc | Self::Dci)
    }

    /// Whether each of its requests has an address vector.
    pub fn has_vectors(self) -> bool {
        self.is_datagram() || self == Self::Dci
    }

    pub fn is_datagram(self) -> bool {
        matches!(self, Self::Ud | Self::Gsi)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Reset = qp_state::RST as isize,
    Init = qp_state::INIT as isize,
    ReadyToReceive = qp_state::RTR as isize,
    ReadyToSend = qp_state::RTS as isize,
    /// An unreliable queue pair whose sends have failed, and which still receives.
    SendError = qp_state::SQER as isize,
    Error = qp_state::ERR as isize,
}

pub(crate) enum Receives {
    None,
    Own(ReceiveRing),
    Shared(u32),
}

pub(crate) struct Qp {
    pub number: u32,
    /// The number that its completions carry: its own, or its DC target's.
    pub(super) owner: u32,
    pub service: Service,
    pub state: State,
    /// As software set it. The fields below are copies of the ones that every packet needs.
    pub context: [u8; qpc::BYTES],
    pub pd: u32,
    pub uar: u32,
    pub pkey_index: u32,
    pub remote_qpn: u32,
    pub mtu: u32,
    pub route: Route,
    /// On DC, its session; and for a connection, whose that is.
    pub(super) dc: DcHeader,
    pub(super) source: Source,
    may_use_reserved_key: bool,
    /// How many bytes of a read or atomic, and of a receive, may arrive inside the CQE.
    pub scatter_results: usize,
    pub scatter_receives: usize,
    pub sends: SendRing,
    pub receives: Receives,
    pub(super) requester: Requester,
    pub(super) responder: Responder,
    pub(super) deadline: Option<u64>,
    /// Whether it is on the scheduler's list.
    pub(super) is_ready: bool,
    pub(super) lost_a_completion: bool,
}

impl Qp {
    pub fn new(
        number: u32,
        service: Service,
        context: &[u8],
        sends: SendRing,
        receives: Receives,
        [scatter_results, scatter_receives]: [usize; 2],
    ) -> Self {
        let mut qp = Self {
            number,
            owner: number,
            service,
            state: State::Reset,
            context: context.first_chunk().copied().unwrap_or([0; qpc::BYTES]),
            pd: qpc::PD.get(context),
            uar: qpc::UAR_PAGE.get(context),
            pkey_index: 0,
            remote_qpn: 0,
            mtu: SMALLEST_MTU,
            route: Route::default(),
            dc: DcHeader::default(),
            source: Source::default(),
            may_use_reserved_key: qpc::RLKY.is_set(context),
            scatter_results,
            scatter_receives,
            sends,
            receives,
            requester: Requester::default(),
            responder: Responder::default(),
            deadline: None,
            is_ready: false,
            lost_a_completion: false,
        };
        qp.reset();
        qp
    }

    /// Forgets all work, with no completion for it.
    pub fn reset(&mut self) {
        self.state = State::Reset;
        (self.sends.posted, self.sends.taken) = (0, 0);
        if let Receives::Own(ring) = &mut self.receives {
            ring.taken = 0;
        }
        self.requester = Requester::default();
        self.responder = Responder::default();
        (self.deadline, self.lost_a_completion) = (None, false);
    }

    pub fn access(&self, right: Right) -> Access {
        let may_use_reserved_key = self.may_use_reserved_key;
        Access { right, pd: self.pd, qpn: self.owner, may_use_reserved_key }
    }

    /// Takes a valid `mtu` code.
    pub(super) fn set_mtu(&mut self, code: u32) {
        self.mtu = SMALLEST_MTU << (code - mtu::MTU_256_BYTES);
    }

    pub fn max_message(&self) -> u64 {
        1 << qpc::LOG_MSG_MAX.get(&self.context)
    }

    /// The context as QUERY_QP gives it.
    pub fn current_context(&self) -> [u8; qpc::BYTES] {
        let mut context = self.context;
        qpc::STATE.set(&mut context, self.state as u32);
        qpc::HW_SQ_WQEBB_COUNTER.set(&mut context, self.sends.taken);
        qpc::SW_SQ_WQEBB_COUNTER.set(&mut context, self.sends.posted);
        if let Receives::Own(ring) = &self.receives {
            qpc::HW_RQ_COUNTER.set(&mut context, ring.taken);
        }
        if matches!(self.state, State::ReadyToReceive | State::ReadyToSend) {
            qpc::NEXT_RCV_PSN.set(&mut context, self.responder.expected.get());
        }
        if self.state == State::ReadyToSend {
            qpc::NEXT_SEND_PSN.set(&mut context, self.requester.psn(self.requester.assigned).get());
        }
        context
    }
}

impl Device {
    /// Acts on a change of state whose context the firmware has checked and stored.
    pub(crate) fn enter_state(&mut self, qp: &mut Qp, state: State) {
        let context = &qp.context;
        qp.pkey_index = ads::PKEY_INDEX.get(qpc::PRIMARY_ADDRESS_PATH.of(context));
        match (qp.state, state) {
            (State::Init, State::ReadyToReceive) => {
                qp.remote_qpn = qpc::REMOTE_QPN.get(context);
                let depth = 1 << qpc::LOG_RRA_MAX.get(context);
                qp.responder = Responder::new(Psn::new(qpc::NEXT_RCV_PSN.get(context)), depth);
                qp.set_mtu(qpc::MTU.get(context));
            }
            (State::ReadyToReceive | State::SendError, State::ReadyToSend) => {
                let first = match qp.state {
                    State::SendError => qp.requester.psn(qp.requester.cursor),
                    _ => Psn::new(qpc::NEXT_SEND_PSN.get(context)),
                };
                qp.requester = Requester::new(context, first, self.link.window());
                self.scheduler.wake(qp);
            }
            _ => {}
        }
        qp.state = state;
    }

    /// Writes one of a queue pair's completions, filling in whose it is.
    pub(super) fn complete_for(&mut self, qp: &mut Qp, completion: Completion<'_>) {
        let is_send = matches!(completion.opcode, cqe_opcode::REQ | cqe_opcode::REQ_ERR);
        let cqn = if is_send { qpc::CQN_SND } else { qpc::CQN_RCV }.get(&qp.context);
        let own_index = qpc::USER_INDEX.get(&qp.context);
        let user_index = match qp.receives {
            _ if self.cap(cmd_hca_cap::CQE_VERSION) > 0 && own_index != NO_USER_INDEX => own_index,
            Receives::Shared(srqn) if !is_send => srqn,
            _ => 0,
        };
        let written =
            self.complete_flawed(cqn, &Completion { qpn: qp.owner, user_index, ..completion });
        qp.lost_a_completion |= !written;
    }

    pub(super) fn note_failure(&mut self, qp: &Qp, failure: Failure) {
        tracing::debug!(qp.number, failure.syndrome, failure.reason, "a work request failed");
        self.statistics.last_failure = Some(failure.reason);
    }
}
