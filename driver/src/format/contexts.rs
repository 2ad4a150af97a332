//! The contexts of queues and keys, whole.

use super::layouts;

layouts! {
    /// A path to a peer.
    ads[0x160] {
        /// Force loopback.
        FL: Field(0x0, 1);
        /// Free adaptive routing.
        FREE_AR: Field(0x1, 1);
        PKEY_INDEX: Field(0x10, 16);
        PLANE_INDEX: Field(0x20, 8);
        /// Packets carry a global route header (InfiniBand only).
        GRH: Field(0x28, 1);
        /// The source LID's path bits.
        MLID: Field(0x29, 7);
        /// Destination LID.
        RLID: Field(0x30, 16);
        /// 4.096 µs times two to this power; 0 waits for ever.
        ACK_TIMEOUT: Field(0x40, 5);
        /// Index of the source GID.
        SRC_ADDR_INDEX: Field(0x48, 8);
        /// Static rate limit; 0 is the port's rate.
        STAT_RATE: Field(0x54, 4);
        HOP_LIMIT: Field(0x58, 8);
        TCLASS: Field(0x64, 8);
        FLOW_LABEL: Field(0x6c, 20);
        /// Destination GID or IP address.
        RGID_RIP: Bytes(0x80, 0x80);
        /// Force this DSCP.
        F_DSCP: Field(0x104, 1);
        F_ECN: Field(0x105, 1);
        F_ETH_PRIO: Field(0x107, 1);
        ECN: Field(0x108, 2);
        DSCP: Field(0x10a, 6);
        UDP_SPORT: Field(0x110, 16);
        DEI_CFI: Field(0x120, 1);
        ETH_PRIO: Field(0x121, 3);
        SL: Field(0x124, 4);
        VHCA_PORT_NUM: Field(0x128, 8);
        /// Destination MAC, first two bytes.
        RMAC_47_32: Field(0x130, 16);
        RMAC_31_0: Field(0x140, 32);
    }

    /// A queue pair.
    qpc[0x740] {
        STATE: Field(0x0, 4);
        LAG_TX_PORT_AFFINITY: Field(0x4, 4);
        /// Service type: a `qp_type`.
        ST: Field(0x8, 8);
        ISOLATE_VL_TC: Field(0x12, 1);
        /// Path migration state.
        PM_STATE: Field(0x13, 2);
        REQ_E2E_CREDIT_MODE: Field(0x16, 2);
        OFFLOAD_TYPE: Field(0x18, 4);
        END_PADDING_MODE: Field(0x1c, 2);
        WQ_SIGNATURE: Field(0x20, 1);
        BLOCK_LB_MC: Field(0x21, 1);
        ATOMIC_LIKE_WRITE_EN: Field(0x22, 1);
        LATENCY_SENSITIVE: Field(0x23, 1);
        DRAIN_SIGERR: Field(0x25, 1);
        PD: Field(0x28, 24);
        /// An `mtu` code.
        MTU: Field(0x40, 3);
        LOG_MSG_MAX: Field(0x43, 5);
        LOG_RQ_SIZE: Field(0x49, 4);
        /// Log2 of a receive entry's size in units of 16 bytes.
        LOG_RQ_STRIDE: Field(0x4d, 3);
        NO_SQ: Field(0x50, 1);
        /// Log2 of the send ring's size in 64-byte blocks.
        LOG_SQ_SIZE: Field(0x51, 4);
        RETRY_MODE: Field(0x56, 2);
        /// Which clock stamps completions: a `timestamp_format`.
        TS_FORMAT: Field(0x58, 2);
        /// The reserved local key may be used.
        RLKY: Field(0x5b, 1);
        ULP_STATELESS_OFFLOAD_MODE: Field(0x5c, 4);
        COUNTER_SET_ID: Field(0x60, 8);
        UAR_PAGE: Field(0x68, 24);
        /// Comes back in each CQE when `cqe_version` is 1.
        USER_INDEX: Field(0x88, 24);
        /// Log2 of the page size in units of 4 KiB.
        LOG_PAGE_SIZE: Field(0xa3, 5);
        REMOTE_QPN: Field(0xa8, 24);
        PRIMARY_ADDRESS_PATH: Nested(0xc0, &ads::LAYOUT);
        SECONDARY_ADDRESS_PATH: Nested(0x220, &ads::LAYOUT);
        /// Log2 of the packets between acknowledgement requests.
        LOG_ACK_REQ_FREQ: Field(0x380, 4);
        /// Log2 of the reads and atomics in flight as requester.
        LOG_SRA_MAX: Field(0x388, 3);
        RETRY_COUNT: Field(0x38d, 3);
        RNR_RETRY: Field(0x390, 3);
        /// Fast registration (UMR) requests are allowed.
        FRE: Field(0x394, 1);
        CUR_RNR_RETRY: Field(0x395, 3);
        CUR_RETRY_COUNT: Field(0x398, 3);
        NEXT_SEND_PSN: Field(0x3c8, 24);
        LOG_NUM_DCI_STREAM_CHANNELS: Field(0x3e3, 5);
        CQN_SND: Field(0x3e8, 24);
        LOG_NUM_DCI_ERRORED_STREAMS: Field(0x403, 5);
        /// Source QP number that datagrams carry.
        DETH_SQPN: Field(0x408, 24);
        LAST_ACKED_PSN: Field(0x448, 24);
        /// Send sequence number.
        SSN: Field(0x468, 24);
        /// Log2 of the reads and atomics in flight as responder.
        LOG_RRA_MAX: Field(0x488, 3);
        ATOMIC_MODE: Field(0x48c, 4);
        /// Remote reads are allowed.
        RRE: Field(0x490, 1);
        /// Remote writes are allowed.
        RWE: Field(0x491, 1);
        /// Remote atomics are allowed.
        RAE: Field(0x492, 1);
        /// Where the ring starts in its first page, in 64ths of a page.
        PAGE_OFFSET: Field(0x494, 6);
        CD_SLAVE_RECEIVE: Field(0x49d, 1);
        CD_SLAVE_SEND: Field(0x49e, 1);
        /// Cross-channel master.
        CD_MASTER: Field(0x49f, 1);
        /// The delay that an RNR NAK asks for, as an InfiniBand timer code.
        MIN_RNR_NAK: Field(0x4a3, 5);
        NEXT_RCV_PSN: Field(0x4a8, 24);
        XRCD: Field(0x4c8, 24);
        CQN_RCV: Field(0x4e8, 24);
        /// The doorbell record: a bus address, or an offset into its umem.
        DBR_ADDR: Field64(0x500);
        Q_KEY: Field(0x540, 32);
        RQ_TYPE: Field(0x565, 3);
        /// The shared receive queue, whichever kind it is.
        SRQN_RMPN_XRQN: Field(0x568, 24);
        /// Responder's message sequence number.
        RMSN: Field(0x588, 24);
        HW_SQ_WQEBB_COUNTER: Field(0x5a0, 16);
        SW_SQ_WQEBB_COUNTER: Field(0x5b0, 16);
        HW_RQ_COUNTER: Field(0x5c0, 32);
        SW_RQ_COUNTER: Field(0x5e0, 32);
        CGS: Field(0x62f, 1);
        /// Scatter of read and atomic responses into the CQE: a `scatter_request`.
        CS_REQ: Field(0x630, 8);
        /// Scatter of received data into the CQE: a `scatter_response`.
        CS_RES: Field(0x638, 8);
        DC_ACCESS_KEY: Field64(0x640);
        /// The doorbell record lies in a umem.
        DBR_UMEM_VALID: Field(0x683, 1);
        DBR_UMEM_ID: Field(0x720, 32) from "rdma-core providers/mlx5/mlx5_ifc.h";
    }

    /// A completion queue.
    cqc[0x200] {
        STATUS: Field(0x0, 4);
        /// The doorbell record lies in a umem.
        DBR_UMEM_VALID: Field(0x6, 1);
        APU_CQ: Field(0x7, 1);
        /// A `cqe_size` code.
        CQE_SZ: Field(0x8, 3);
        /// Collapsed: every completion goes to entry 0.
        CC: Field(0xb, 1);
        SCQE_BREAK_MODERATION_EN: Field(0xd, 1);
        /// Ignore overruns.
        OI: Field(0xe, 1);
        CQ_PERIOD_MODE: Field(0xf, 2);
        CQE_COMP_EN: Field(0x11, 1);
        MINI_CQE_RES_FORMAT: Field(0x12, 2);
        /// Notification state: a `cq_arm_state`.
        ST: Field(0x14, 4);
        CQE_COMPRESSION_LAYOUT: Field(0x1e, 2);
        DBR_UMEM_ID: Field(0x20, 32) from "UCX ib_mlx5_ifc.h";
        /// Where the ring starts in its first page, in 64ths of a page.
        PAGE_OFFSET: Field(0x54, 6);
        LOG_CQ_SIZE: Field(0x63, 5);
        UAR_PAGE: Field(0x68, 24);
        CQ_PERIOD: Field(0x84, 12);
        CQ_MAX_COUNT: Field(0x90, 16);
        /// The EQ that takes completion events.
        C_EQN_OR_APU_ELEMENT: Field(0xa0, 32);
        /// Log2 of the page size in units of 4 KiB.
        LOG_PAGE_SIZE: Field(0xc3, 5);
        LAST_NOTIFIED_INDEX: Field(0x108, 24);
        LAST_SOLICIT_INDEX: Field(0x128, 24);
        CONSUMER_COUNTER: Field(0x148, 24);
        PRODUCER_COUNTER: Field(0x168, 24);
        /// The doorbell record: a bus address, or an offset into its umem.
        DBR_ADDR: Field64(0x1c0);
    }

    /// An event queue.
    eqc[0x200] {
        STATUS: Field(0x0, 4);
        /// Collapsed: every event goes to entry 0.
        EC: Field(0xd, 1);
        /// Ignore overruns.
        OI: Field(0xe, 1);
        /// Notification state: an `eq_arm_state`.
        ST: Field(0x14, 4);
        /// Where the ring starts in its first page, in 64ths of a page.
        PAGE_OFFSET: Field(0x54, 6);
        LOG_EQ_SIZE: Field(0x63, 5);
        UAR_PAGE: Field(0x68, 24);
        /// MSI-X vector.
        INTR: Field(0xb4, 12);
        /// Log2 of the page size in units of 4 KiB.
        LOG_PAGE_SIZE: Field(0xc3, 5);
        CONSUMER_COUNTER: Field(0x148, 24);
        PRODUCER_COUNTER: Field(0x168, 24);
    }

    /// A memory key.
    mkc[0x200] {
        /// The key is invalid until a UMR request binds it.
        FREE: Field(0x1, 1);
        ACCESS_MODE_4_2: Field(0x3, 3);
        RELAXED_ORDERING_WRITE: Field(0xd, 1);
        SMALL_FENCE_ON_RDMA_READ_RESPONSE: Field(0xf, 1);
        /// UMR requests may change the key.
        UMR_EN: Field(0x10, 1);
        /// Remote atomics are allowed.
        A: Field(0x11, 1);
        /// Remote writes are allowed.
        RW: Field(0x12, 1);
        /// Remote reads are allowed.
        RR: Field(0x13, 1);
        /// Local writes are allowed.
        LW: Field(0x14, 1);
        /// Local reads are allowed.
        LR: Field(0x15, 1);
        /// Low bits of the `access_mode`.
        ACCESS_MODE_1_0: Field(0x16, 2);
        MA_TRANSLATION_MODE: Field(0x1a, 2);
        /// The only QP that may use the key, or `mkey::ANY_QP`.
        QPN: Field(0x20, 24);
        /// The key's tag: its low byte.
        MKEY_7_0: Field(0x38, 8);
        /// The key spans the whole address space.
        LENGTH64: Field(0x60, 1);
        BSF_EN: Field(0x61, 1);
        SYNC_UMR: Field(0x62, 1);
        EXPECTED_SIGERR_COUNT: Field(0x65, 1);
        /// A peer may invalidate the key.
        EN_RINVAL: Field(0x67, 1);
        PD: Field(0x68, 24);
        START_ADDR: Field64(0x80);
        LEN: Field64(0xc0);
        BSF_OCTWORD_SIZE: Field(0x100, 32);
        CROSSING_TARGET_VHCA_ID: Field(0x180, 16);
        /// Room for translation entries, in units of 16 bytes.
        TRANSLATIONS_OCTWORD_SIZE: Field(0x1a0, 32);
        RELAXED_ORDERING_READ: Field(0x1d9, 1);
        /// Log2 of the page size in bytes.
        LOG_PAGE_SIZE: Field(0x1da, 6);
    }

    /// A receive ring that stands alone.
    wq[0x600] {
        WQ_TYPE: Field(0x0, 4);
        WQ_SIGNATURE: Field(0x4, 1);
        END_PADDING_MODE: Field(0x5, 2);
        CD_SLAVE: Field(0x7, 1);
        HDS_SKIP_FIRST_SGE: Field(0x20, 1);
        LOG2_HDS_BUF_SIZE: Field(0x21, 3);
        /// Where the ring starts in its first page, in 64ths of a page.
        PAGE_OFFSET: Field(0x2b, 5);
        /// Limit that raises an event when fewer receives remain.
        LWM: Field(0x30, 16);
        PD: Field(0x48, 24);
        UAR_PAGE: Field(0x68, 24);
        /// The doorbell record: a bus address, or an offset into its umem.
        DBR_ADDR: Field64(0x80);
        HW_COUNTER: Field(0xc0, 32);
        SW_COUNTER: Field(0xe0, 32);
        /// Log2 of an entry's size in bytes.
        LOG_WQ_STRIDE: Field(0x10c, 4);
        /// Log2 of the page size in units of 4 KiB.
        LOG_WQ_PG_SZ: Field(0x113, 5);
        LOG_WQ_SZ: Field(0x11b, 5);
        /// The doorbell record lies in a umem.
        DBR_UMEM_VALID: Field(0x120, 1);
        /// The ring lies in a umem, and no page list follows.
        WQ_UMEM_VALID: Field(0x121, 1);
        LOG_HAIRPIN_NUM_PACKETS: Field(0x123, 5);
        LOG_HAIRPIN_DATA_SZ: Field(0x12b, 5);
        LOG_WQE_NUM_OF_STRIDES: Field(0x134, 4);
        TWO_BYTE_SHIFT_EN: Field(0x138, 1);
        LOG_WQE_STRIDE_SIZE: Field(0x13d, 3);
        DBR_UMEM_ID: Field(0x140, 32);
        WQ_UMEM_ID: Field(0x160, 32);
        WQ_UMEM_OFFSET: Field64(0x180);
        HEADERS_MKEY: Field(0x1c0, 32);
        SHAMPO_ENABLE: Field(0x1e0, 1);
        LOG_RESERVATION_SIZE: Field(0x1e5, 3);
        LOG_MAX_NUM_OF_PACKETS_PER_RESERVATION: Field(0x1ed, 3);
        LOG_HEADERS_ENTRY_SIZE: Field(0x1f6, 2);
        LOG_HEADERS_BUFFER_ENTRY_NUM: Field(0x1fc, 4);
        /// The buffer's pages, by bus address.
        PAS: Array(0x600, 64);
    }

    /// A receive memory pool: the shared receive queue from interface step 1 on.
    rmpc[0x780] {
        STATE: Field(0x8, 4);
        BASIC_CYCLIC_RCV_WQE: Field(0x20, 1);
        WQ: Nested(0x180, &wq::LAYOUT);
    }

    /// A shared receive queue of interface step 0.
    srqc[0x200] {
        STATE: Field(0x0, 4);
        LOG_SRQ_SIZE: Field(0x4, 4);
        WQ_SIGNATURE: Field(0x20, 1);
        CONT_SRQ: Field(0x21, 1);
        /// The reserved local key may be used.
        RLKY: Field(0x23, 1);
        /// Log2 of a receive entry's size in units of 16 bytes.
        LOG_RQ_STRIDE: Field(0x25, 3);
        XRCD: Field(0x28, 24);
        /// Where the ring starts in its first page, in 64ths of a page.
        PAGE_OFFSET: Field(0x40, 6);
        CQN: Field(0x48, 24);
        /// Log2 of the page size in units of 4 KiB.
        LOG_PAGE_SIZE: Field(0x82, 6);
        PD: Field(0xc8, 24);
        /// Limit that raises an event when fewer receives remain.
        LWM: Field(0xe0, 16);
        WQE_CNT: Field(0xf0, 16);
        /// The doorbell record: a bus address, or an offset into its umem.
        DBR_ADDR: Field64(0x140);
    }
}
