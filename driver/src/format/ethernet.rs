//! The objects of an Ethernet interface, without which Linux leaves a RoCE port down.

use super::{constants, layouts};

layouts! {
    /// What an Ethernet interface may offload.
    per_protocol_networking_offload_caps[0x800] {
        CSUM_CAP: Field(0x0, 1);
        VLAN_CAP: Field(0x1, 1);
        SELF_LB_EN_MODIFIABLE: Field(0x8, 1);
        MAX_LSO_CAP: Field(0xb, 5);
        WQE_INLINE_MODE: Field(0x12, 2);
        RSS_IND_TBL_CAP: Field(0x14, 4);
    }

    /// A transport interface for sending.
    tisc[0x500] {
        PRIO: Field(0xc, 4);
        TRANSPORT_DOMAIN: Field(0x128, 24);
        PD: Field(0x168, 24);
    }

    /// A transport interface for receiving.
    tirc[0x780] {
        DISP_TYPE: Field(0x20, 4);
        INLINE_RQN: Field(0xe8, 24);
        INDIRECT_TABLE: Field(0x108, 24);
        TRANSPORT_DOMAIN: Field(0x128, 24);
    }

    /// A table of receive queues.
    rqtc[0x780] {
        RQT_MAX_SIZE: Field(0xb0, 16);
        RQT_ACTUAL_SIZE: Field(0xd0, 16);
        RQ_NUM: Array(0x780, 32);
    }

    /// An Ethernet receive queue.
    rqc[0x780] {
        MEM_RQ_TYPE: Field(0x4, 4);
        STATE: Field(0x8, 4);
        FLUSH_IN_ERROR_EN: Field(0xd, 1);
        USER_INDEX: Field(0x28, 24);
        CQN: Field(0x48, 24);
        COUNTER_SET_ID: Field(0x60, 8);
        RMPN: Field(0x88, 24);
        WQ: Nested(0x180, &wq::LAYOUT);
    }

    /// An Ethernet send queue.
    sqc[0x780] {
        FLUSH_IN_ERROR_EN: Field(0x3, 1);
        STATE: Field(0x8, 4);
        REG_UMR: Field(0xc, 1);
        USER_INDEX: Field(0x28, 24);
        CQN: Field(0x48, 24);
        TIS_LST_SZ: Field(0x100, 16);
        TIS_NUM_0: Field(0x168, 24);
        WQ: Nested(0x180, &wq::LAYOUT);
    }

    rq_num[0x20] {
        RQ_NUM: Field(0x8, 24);
    }

    /// A bond of several ports.
    lagc[0x40] {
        LAG_STATE: Field(0x1d, 3);
    }
    query_lag_in[0x80] {}
    query_lag_out[0x80] {
        CTX: Nested(0x40, &lagc::LAYOUT);
    }

    rqt_bitmask[0x40] {
        RQN_LIST: Field(0x3f, 1);
    }

    alloc_transport_domain_in[0x80] {}
    alloc_transport_domain_out[0x80] {
        TRANSPORT_DOMAIN: Field(0x48, 24);
    }

    dealloc_transport_domain_in[0x80] {
        TRANSPORT_DOMAIN: Field(0x48, 24);
    }
    dealloc_transport_domain_out[0x80] {}

    create_tis_in[0x600] {
        CTX: Nested(0x100, &tisc::LAYOUT);
    }
    create_tis_out[0x80] {
        TISN: Field(0x48, 24);
    }

    destroy_tis_in[0x80] {
        TISN: Field(0x48, 24);
    }
    destroy_tis_out[0x80] {}

    create_tir_in[0x880] {
        CTX: Nested(0x100, &tirc::LAYOUT);
    }
    create_tir_out[0x80] {
        TIRN: Field(0x48, 24);
    }

    modify_tir_in[0x880] {
        TIRN: Field(0x48, 24);
        CTX: Nested(0x100, &tirc::LAYOUT);
    }
    modify_tir_out[0x80] {}

    destroy_tir_in[0x80] {
        TIRN: Field(0x48, 24);
    }
    destroy_tir_out[0x80] {}

    create_rqt_in[0x880] {
        RQT_CONTEXT: Nested(0x100, &rqtc::LAYOUT);
    }
    create_rqt_out[0x80] {
        RQTN: Field(0x48, 24);
    }

    modify_rqt_in[0x880] {
        RQTN: Field(0x48, 24);
        BITMASK: Nested(0x80, &rqt_bitmask::LAYOUT);
        CTX: Nested(0x100, &rqtc::LAYOUT);
    }
    modify_rqt_out[0x80] {}

    destroy_rqt_in[0x80] {
        RQTN: Field(0x48, 24);
    }
    destroy_rqt_out[0x80] {}

    create_rq_in[0x880] {
        CTX: Nested(0x100, &rqc::LAYOUT);
    }
    create_rq_out[0x80] {
        RQN: Field(0x48, 24);
    }

    modify_rq_in[0x880] {
        RQ_STATE: Field(0x40, 4);
        RQN: Field(0x48, 24);
        MODIFY_BITMASK: Field64(0x80);
        CTX: Nested(0x100, &rqc::LAYOUT);
    }
    modify_rq_out[0x80] {}

    query_rq_in[0x80] {
        RQN: Field(0x48, 24);
    }
    query_rq_out[0x880] {
        RQ_CONTEXT: Nested(0x100, &rqc::LAYOUT);
    }

    destroy_rq_in[0x80] {
        RQN: Field(0x48, 24);
    }
    destroy_rq_out[0x80] {}

    create_sq_in[0x880] {
        CTX: Nested(0x100, &sqc::LAYOUT);
    }
    create_sq_out[0x80] {
        SQN: Field(0x48, 24);
    }

    modify_sq_in[0x880] {
        SQ_STATE: Field(0x40, 4);
        SQN: Field(0x48, 24);
        MODIFY_BITMASK: Field64(0x80);
        CTX: Nested(0x100, &sqc::LAYOUT);
    }
    modify_sq_out[0x80] {}

    query_sq_in[0x80] {
        SQN: Field(0x48, 24);
    }
    query_sq_out[0x880] {
        SQ_CONTEXT: Nested(0x100, &sqc::LAYOUT);
    }

    destroy_sq_in[0x80] {
        SQN: Field(0x48, 24);
    }
    destroy_sq_out[0x80] {}
}

constants! {
    /// The state of an Ethernet send or receive queue.
    wq_state: u32 = "MLX5_SQC_STATE_" in "linux/mlx5/mlx5_ifc.h" {
        RST = 0;
        RDY = 1;
        ERR = 3;
    }

    /// Whether a TIR feeds one receive queue or a table of them.
    tir_dispatch: u32 = "MLX5_TIRC_DISP_TYPE_" in "linux/mlx5/mlx5_ifc.h" {
        DIRECT = 0;
        INDIRECT = 1;
    }

    /// Where a receive queue keeps its requests.
    rq_memory: u32 = "MLX5_RQC_MEM_RQ_TYPE_MEMORY_RQ_" in "linux/mlx5/mlx5_ifc.h" {
        INLINE = 0;
        RMP = 1;
    }
}
