//! From a completion of the verbs to an entry of our ring.

use bellpull_driver::format::{
    Be32, Cqe, ErrorCqe, cqe, cqe_opcode, cqe_syndrome as syndrome, wc_status as status,
};
use bellpull_driver::ibverbs::abi::{Wc, ibv_wc};

/// Is added to a status of the verbs for which mlx5 has no syndrome.
const OTHER_STATUS: u8 = 0x80;

/// A `wr_id`. It says all that an entry needs, since a failure tells nothing of its request.
#[derive(Clone, Copy)]
pub(crate) struct Id(pub u64);

impl Id {
    const RECEIVE: u64 = 1 << 32;
    const LENT: u64 = 1 << 33;
    const PACED: u64 = 1 << 34;

    pub(super) fn send(counter: u16, opcode: u8) -> Self {
        Self(u64::from(opcode) << u16::BITS | u64::from(counter))
    }

    pub(super) fn receive(index: u16, is_lent: bool) -> Self {
        Self(Self::RECEIVE | if is_lent { Self::LENT } else { 0 } | u64::from(index))
    }

    pub(super) fn paced(self) -> Self {
        Self(self.0 | Self::PACED)
    }

    /// A send's counter, or a receive's index.
    pub fn counter(self) -> u16 {
        self.0 as u16
    }

    pub fn is_receive(self) -> bool {
        self.0 & Self::RECEIVE != 0
    }

    pub fn is_lent(self) -> bool {
        self.0 & Self::LENT != 0
    }

    pub fn is_paced(self) -> bool {
        self.0 & Self::PACED != 0
    }

    fn with_qpn(self, qpn: u32) -> Be32 {
        let opcode = u32::from((self.0 >> u16::BITS) as u8);
        (opcode << cqe::WQE_OPCODE_SHIFT | qpn & cqe::NUMBER_MASK).into()
    }
}

/// The entry that mlx5 would have written, less its ownership bit.
#[inline]
pub(crate) fn entry_of(wc: &Wc) -> Cqe {
    let id = Id(wc.wr_id);
    if wc.status != u32::from(status::SUCCESS) {
        return failure(id, wc.qp_num, syndrome_of(wc.status as u8), wc.vendor_err as u8);
    }
    let opcode = match wc.opcode {
        _ if !id.is_receive() => cqe_opcode::REQ,
        ibv_wc::RECV_RDMA_WITH_IMM => cqe_opcode::RESP_WR_IMM,
        _ if wc.wc_flags & ibv_wc::WITH_IMM != 0 => cqe_opcode::RESP_SEND_IMM,
        _ => cqe_opcode::RESP_SEND,
    };
    Cqe {
        flags_rqpn: wc.src_qp.into(),
        imm_inval_pkey: wc.imm_data.into(),
        byte_cnt: wc.byte_len.into(),
        sop_drop_qpn: id.with_qpn(wc.qp_num),
        wqe_counter: id.counter().into(),
        op_own: opcode << cqe::OPCODE_SHIFT,
        ..Cqe::default()
    }
}

/// The entry of a send that the card never had.
pub(crate) fn failed_send(qpn: u32, counter: u16, opcode: u8, syndrome: u8) -> Cqe {
    failure(Id::send(counter, opcode), qpn, syndrome, 0)
}

#[cold]
fn failure(id: Id, qpn: u32, syndrome: u8, vendor_err_synd: u8) -> Cqe {
    let opcode = if id.is_receive() { cqe_opcode::RESP_ERR } else { cqe_opcode::REQ_ERR };
    zerocopy::transmute!(ErrorCqe {
        vendor_err_synd,
        syndrome,
        s_wqe_opcode_qpn: id.with_qpn(qpn),
        wqe_counter: id.counter().into(),
        op_own: opcode << cqe::OPCODE_SHIFT,
        ..ErrorCqe::default()
    })
}

fn syndrome_of(status: u8) -> u8 {
    match status {
        status::LOC_LEN_ERR => syndrome::LOCAL_LENGTH_ERR,
        status::LOC_QP_OP_ERR => syndrome::LOCAL_QP_OP_ERR,
        status::LOC_PROT_ERR => syndrome::LOCAL_PROT_ERR,
        status::WR_FLUSH_ERR => syndrome::WR_FLUSH_ERR,
        status::MW_BIND_ERR => syndrome::MW_BIND_ERR,
        status::BAD_RESP_ERR => syndrome::BAD_RESP_ERR,
        status::LOC_ACCESS_ERR => syndrome::LOCAL_ACCESS_ERR,
        status::REM_INV_REQ_ERR | status::REM_INV_RD_REQ_ERR => syndrome::REMOTE_INVAL_REQ_ERR,
        status::REM_ACCESS_ERR => syndrome::REMOTE_ACCESS_ERR,
        status::REM_OP_ERR => syndrome::REMOTE_OP_ERR,
        status::RETRY_EXC_ERR | status::RESP_TIMEOUT_ERR => syndrome::TRANSPORT_RETRY_EXC_ERR,
        status::RNR_RETRY_EXC_ERR => syndrome::RNR_RETRY_EXC_ERR,
        status::REM_ABORT_ERR => syndrome::REMOTE_ABORTED_ERR,
        other => OTHER_STATUS | other,
    }
}
