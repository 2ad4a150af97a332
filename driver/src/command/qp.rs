//! Making a queue pair, and taking it through its states.

use super::objects::LOG_SEGMENT;
use super::placement::check_ring;
use super::request::{invalid, set_checked};
use super::{HcaCaps, Placement, Request, set_mac};
use crate::card::{
    Access, Connection, GidKind, Initiator, LinkLayer, Path, QpSpec, Receives, Service,
};
use crate::error::Result;
use crate::format::*;

/// A long message asks for an acknowledgement every 2 to this power packets, as under Linux.
const LOG_ACK_REQ_FREQ: u32 = 8;

/// The largest path MTU, which is also the longest datagram.
const MAX_MTU: u32 = 4096;

/// CREATE_QP, for a CQ whose entries have `cqe_size` bytes.
///
/// UMR requests need nothing here. `fre` and `rlky` are for the kernel's own queues, which name
/// physical pages; ours list other keys inline, as libmlx5's do.
pub fn create_qp(
    caps: &HcaCaps,
    spec: &QpSpec,
    cqe_size: u32,
    placement: Placement,
) -> Result<Request> {
    let mut request = Request::new(opcode::CREATE_QP);
    let context = create_qp_in::QPC.of_mut(&mut request.input);
    set_common(context, spec.service, spec.pd.number, spec.cq.number);
    qpc::UAR_PAGE.set(context, spec.uar.number);
    qpc::TS_FORMAT.set(context, caps.ts_format());
    set_checked(qpc::LOG_SQ_SIZE, context, spec.log_send_blocks)?;
    let receive_bytes = set_receives(context, spec.receives)?;
    check_ring(&spec.ring, receive_bytes + (wqe_size::BB << spec.log_send_blocks))?;
    if spec.scatter_to_cqe && !matches!(spec.service, Service::Ud { .. }) {
        let (requester, responder) = match cqe_size {
            128 => (scatter_request::UP_TO_64B, scatter_response::UP_TO_64B),
            _ => (scatter_request::UP_TO_32B, scatter_response::UP_TO_32B),
        };
        qpc::CS_REQ.set(context, requester);
        if spec.service != Service::Dci {
            qpc::CS_RES.set(context, responder);
        }
    }
    match placement {
        Placement::Pages { entries, record } => {
            qpc::DBR_ADDR.set(context, record);
            qpc::LOG_PAGE_SIZE.set(context, entries.log_adapter_pages());
            request.append(entries.addresses());
        }
        // The kernel sets the bits that make these ids valid.
        Placement::Umem(id) => {
            qpc::DBR_UMEM_ID.set(context, id);
            qpc::DBR_ADDR.set(context, spec.ring.record_offset as u64);
            create_qp_in::WQ_UMEM_ID.set(&mut request.input, id);
        }
    }
    Ok(request)
}

/// What Linux puts in a QP's context both to make it and in every transition.
fn set_common(context: &mut [u8], service: Service, pdn: u32, cqn: u32) {
    let transport = match service {
        Service::Rc { .. } => qp_type::RC,
        Service::Ud { .. } => qp_type::UD,
        Service::Dci => qp_type::DCI,
    };
    qpc::ST.set(context, transport);
    qpc::PM_STATE.set(context, pm_state::MIGRATED);
    qpc::PD.set(context, pdn);
    qpc::CQN_SND.set(context, cqn);
    qpc::CQN_RCV.set(context, cqn);
}

/// Returns the bytes that the receive ring takes before the send ring.
fn set_receives(context: &mut [u8], receives: Receives) -> Result<usize> {
    match receives {
        Receives::None => qpc::RQ_TYPE.set(context, rq_type::ZERO_LEN_RQ),
        Receives::Shared(srq) => {
            qpc::RQ_TYPE.set(context, rq_type::SRQ_RQ);
            qpc::SRQN_RMPN_XRQN.set(context, srq.number);
        }
        Receives::Own { log_entries, log_stride } => {
            let too_small = || invalid("a receive ring has at least 64 bytes, and an entry 16");
            let segments = log_stride.checked_sub(LOG_SEGMENT).ok_or_else(too_small)?;
            qpc::RQ_TYPE.set(context, rq_type::NON_ZERO_RQ);
            set_checked(qpc::LOG_RQ_SIZE, context, log_entries)?;
            set_checked(qpc::LOG_RQ_STRIDE, context, segments)?;
            let bytes = 1 << (log_entries + log_stride);
            return if bytes < wqe_size::BB { Err(too_small()) } else { Ok(bytes) };
        }
    }
    Ok(0)
}

/// What a back end keeps of a queue pair in order to change its state.
#[derive(Clone, Copy, Debug)]
pub struct Qp {
    qpn: u32,
    service: Service,
    pdn: u32,
    cqn: u32,
    port: u8,
    pkey_index: u16,
    /// The record's address, where Linux gives it again on leaving RESET.
    record: Option<u64>,
    counter_set: u32,
}

impl Qp {
    /// The queue pair that [`create_qp`] made from the same `spec` and `placement`.
    pub fn new(qpn: u32, spec: &QpSpec, placement: Placement) -> Self {
        let record = match (placement, spec.receives) {
            (Placement::Pages { record, .. }, Receives::Own { .. }) => Some(record),
            _ => None,
        };
        let QpSpec { service, port, pkey_index, pd, cq, .. } = *spec;
        Self {
            qpn,
            service,
            pdn: pd.number,
            cqn: cq.number,
            port,
            pkey_index,
            record,
            counter_set: 0,
        }
    }

    /// The same queue pair, which joins a set of counters as it leaves RESET.
    pub fn counted_in(self, counter_set: u32) -> Self {
        Self { counter_set, ..self }
    }

    /// A transition, whose context `fill` completes. All of them have the layout of the first.
    fn transition(&self, opcode: u16, fill: impl FnOnce(&mut [u8])) -> Request {
        let mut request = Request::new(opcode).with(rst2init_qp_in::QPN, self.qpn);
        let context = rst2init_qp_in::QPC.of_mut(&mut request.input);
        // Neither Linux nor UCX names an initiator's CQ again.
        let cqn = if self.service == Service::Dci { 0 } else { self.cqn };
        set_common(context, self.service, self.pdn, cqn);
        qpc::LOG_ACK_REQ_FREQ.set(context, LOG_ACK_REQ_FREQ);
        if matches!(self.service, Service::Ud { .. }) {
            qpc::MTU.set(context, mtu::MTU_4K_BYTES);
            qpc::LOG_MSG_MAX.set(context, MAX_MTU.ilog2());
        }
        fill(context);
        request
    }

    /// RST2INIT_QP.
    pub fn rst2init(&self) -> Request {
        self.transition(opcode::RST2INIT_QP, |context| {
            let path = qpc::PRIMARY_ADDRESS_PATH.of_mut(context);
            ads::VHCA_PORT_NUM.set(path, self.port);
            ads::PKEY_INDEX.set(path, self.pkey_index);
            qpc::DBR_ADDR.set(context, self.record.unwrap_or(0));
            qpc::COUNTER_SET_ID.set(context, self.counter_set);
            match self.service {
                // Reads and atomics wait for RTR, which gives them their resources.
                Service::Rc { access } => qpc::RWE.set(context, access.remote_write),
                Service::Ud { qkey } => qpc::Q_KEY.set(context, qkey),
                Service::Dci => {}
            }
        })
    }

    /// INIT2RTR_QP and RTR2RTS_QP for an RC queue pair, to be sent in that order.
    pub fn connect(&self, caps: &HcaCaps, connection: &Connection) -> Result<[Request; 2]> {
        let Service::Rc { access } = self.service else {
            return Err(invalid(format!("QP {:#x} is not RC, and has no one peer", self.qpn)));
        };
        let Connection { send_psn, reads_out, ack_timeout, retries, rnr_retries, .. } = *connection;
        let rts = self.rtr2rts(send_psn, reads_out, [ack_timeout, retries, rnr_retries]);
        Ok([self.init2rtr(caps, access, connection)?, rts?])
    }

    fn init2rtr(&self, caps: &HcaCaps, access: Access, peer: &Connection) -> Result<Request> {
        let rights = qp_optpar::RRE | qp_optpar::RWE | qp_optpar::RAE;
        let mut request = self
            .transition(opcode::INIT2RTR_QP, |_| ())
            .with(init2rtr_qp_in::OPT_PARAM_MASK, rights);
        let context = init2rtr_qp_in::QPC.of_mut(&mut request.input);
        qpc::MTU.set(context, encode_mtu(peer.mtu)?);
        qpc::LOG_MSG_MAX.set(context, caps.get(cmd_hca_cap::LOG_MAX_MSG));
        set_checked(qpc::REMOTE_QPN, context, peer.remote_qpn)?;
        set_checked(qpc::NEXT_RCV_PSN, context, peer.recv_psn)?;
        set_checked(qpc::MIN_RNR_NAK, context, peer.rnr_timer)?;
        set_checked(qpc::LOG_RRA_MAX, context, log_depth(peer.reads_in)?)?;
        qpc::RWE.set(context, access.remote_write);
        qpc::RRE.set(context, access.remote_read);
        if access.remote_atomic {
            qpc::ATOMIC_MODE.set(context, caps.atomic_mode(atomic_caps::ATOMIC_SIZE_QP)?);
            qpc::RAE.set(context, true);
        }
        let udp_port = udp_source_port(self.qpn, peer.remote_qpn);
        set_path(qpc::PRIMARY_ADDRESS_PATH.of_mut(context), &peer.path, udp_port)?;
        Ok(request)
    }

    fn rtr2rts(
        &self,
        psn: u32,
        reads: u32,
        [ack_timeout, retries, rnr_retries]: [u8; 3],
    ) -> Result<Request> {
        let mut request = self.transition(opcode::RTR2RTS_QP, |_| ());
        let context = rtr2rts_qp_in::QPC.of_mut(&mut request.input);
        set_checked(qpc::NEXT_SEND_PSN, context, psn)?;
        set_checked(qpc::LOG_SRA_MAX, context, log_depth(reads)?)?;
        set_checked(qpc::RETRY_COUNT, context, retries)?;
        set_checked(qpc::RNR_RETRY, context, rnr_retries)?;
        set_checked(ads::ACK_TIMEOUT, qpc::PRIMARY_ADDRESS_PATH.of_mut(context), ack_timeout)?;
        Ok(request)
    }

    /// INIT2RTR_QP and RTR2RTS_QP for a UD queue pair, to be sent in that order.
    pub fn activate(&self) -> Result<[Request; 2]> {
        if !matches!(self.service, Service::Ud { .. }) {
            return Err(invalid(format!("QP {:#x} is not UD, and needs a peer", self.qpn)));
        }
        Ok([opcode::INIT2RTR_QP, opcode::RTR2RTS_QP].map(|opcode| self.transition(opcode, |_| ())))
    }

    /// INIT2RTR_QP and RTR2RTS_QP for a DC initiator, to be sent in that order.
    pub fn activate_dci(&self, caps: &HcaCaps, settings: &Initiator) -> Result<[Request; 2]> {
        if self.service != Service::Dci {
            return Err(invalid(format!("QP {:#x} is no DC initiator", self.qpn)));
        }
        let mut rtr = self.transition(opcode::INIT2RTR_QP, |_| ());
        let context = init2rtr_qp_in::QPC.of_mut(&mut rtr.input);
        qpc::MTU.set(context, encode_mtu(settings.mtu)?);
        qpc::LOG_MSG_MAX.set(context, caps.get(cmd_hca_cap::LOG_MAX_MSG));
        // The level picks the port's send queue, so it belongs to the initiator, not to a request.
        let path = qpc::PRIMARY_ADDRESS_PATH.of_mut(context);
        ads::VHCA_PORT_NUM.set(path, self.port);
        match caps.link_layer() {
            LinkLayer::InfiniBand => set_checked(ads::SL, path, settings.service_level)?,
            LinkLayer::Ethernet => ads::ETH_PRIO.set(path, settings.service_level),
        }
        let Initiator { reads_out, ack_timeout, retries, rnr_retries, .. } = *settings;
        Ok([rtr, self.rtr2rts(0, reads_out, [ack_timeout, retries, rnr_retries])?])
    }

    /// 2RST_QP and RST2INIT_QP, to be sent in that order.
    pub fn reset(&self) -> [Request; 2] {
        [Request::new(opcode::TO_RST_QP).with(qp_2rst_in::QPN, self.qpn), self.rst2init()]
    }

    /// 2ERR_QP.
    pub fn fail(&self) -> Request {
        Request::new(opcode::TO_ERR_QP).with(qp_2err_in::QPN, self.qpn)
    }
}

fn set_path(address: &mut [u8], path: &Path, udp_port: u32) -> Result<()> {
    let request = &path.request;
    ads::VHCA_PORT_NUM.set(address, request.port);
    if request.source.kind == GidKind::InfiniBand {
        ads::RLID.set(address, request.lid);
        ads::GRH.set(address, path.global);
        set_checked(ads::SL, address, request.service_level)?;
    } else {
        set_mac((ads::RMAC_47_32, ads::RMAC_31_0), address, path.next_hop);
        // Ethernet has eight priorities, and verbs take them from the level's low bits.
        ads::ETH_PRIO.set(address, request.service_level);
    }
    if request.source.kind == GidKind::RoceV2 {
        ads::UDP_SPORT.set(address, udp_port);
        // The two ECN bits stay the card's: it sets them if congestion control is on.
        ads::DSCP.set(address, request.traffic_class >> ads::ECN.width);
    }
    if path.global {
        set_checked(ads::SRC_ADDR_INDEX, address, request.source.index)?;
        ads::RGID_RIP.set(address, &request.gid.octets());
        ads::HOP_LIMIT.set(address, path.hop_limit);
        // Old firmware reads this for RoCE v2 as well.
        ads::TCLASS.set(address, request.traffic_class);
    }
    Ok(())
}

/// Switches spread flows by UDP source port. This is the port that Linux derives from the two
/// queue numbers by way of a 20-bit flow label, so both directions agree whoever the peer is.
fn udp_source_port(qpn: u32, remote_qpn: u32) -> u32 {
    let product = u64::from(qpn) * u64::from(remote_qpn);
    let mixed = product ^ product >> 20;
    let label = (mixed ^ mixed >> 40) as u32 & ads::FLOW_LABEL.max();
    (label ^ label >> 14) & 0x3fff | roce::MIN_UDP_SOURCE_PORT
}

pub(super) fn encode_mtu(bytes: u32) -> Result<u32> {
    Ok(match bytes {
        256 => mtu::MTU_256_BYTES,
        512 => mtu::MTU_512_BYTES,
        1024 => mtu::MTU_1K_BYTES,
        2048 => mtu::MTU_2K_BYTES,
        MAX_MTU => mtu::MTU_4K_BYTES,
        _ => {
            return Err(invalid(format!(
                "a path MTU is 256, 512, 1024, 2048 or 4096, not {bytes}"
            )));
        }
    })
}

fn log_depth(reads: u32) -> Result<u32> {
    match reads.is_power_of_two() {
        true => Ok(reads.ilog2()),
        false => Err(invalid(format!("a depth of {reads} reads is not a power of two"))),
    }
}
