//! The values that mailbox fields take.

use super::constants;

constants! {
    /// Which capability page a command means.
    cap_type: u32 = "MLX5_CAP_" in "linux/mlx5/device.h" {
        GENERAL = 0;
        ETHERNET_OFFLOADS = 1;
        ATOMIC = 3;
        ROCE = 4;
        FLOW_TABLE = 7;
    }

    /// The low bit of QUERY_HCA_CAP's `op_mod`.
    cap_mode: u32 = "HCA_CAP_OPMOD_GET_" in "linux/mlx5/device.h" {
        MAX = 0;
        CUR = 1;
    }

    /// Which pages QUERY_PAGES asks about.
    query_pages_op: u32 = "MLX5_QUERY_PAGES_IN_OP_MOD_" in "linux/mlx5/mlx5_ifc.h" {
        BOOT_PAGES = 1;
        INIT_PAGES = 2;
        REGULAR_PAGES = 3;
    }

    /// What MANAGE_PAGES does.
    manage_pages_op: u32 = "MLX5_MANAGE_PAGES_IN_OP_MOD_" in "linux/mlx5/mlx5_ifc.h" {
        ALLOCATION_FAIL = 0;
        ALLOCATION_SUCCESS = 1;
        HCA_RETURN_PAGES = 2;
    }

    /// How TEARDOWN_HCA closes.
    teardown_profile: u32 = "MLX5_TEARDOWN_HCA_IN_PROFILE_" in "linux/mlx5/mlx5_ifc.h" {
        GRACEFUL_CLOSE = 0;
        FORCE_CLOSE = 1;
    }

    /// What ACCESS_REG does.
    access_reg_op: u32 = "MLX5_ACCESS_REGISTER_IN_OP_MOD_" in "linux/mlx5/mlx5_ifc.h" {
        WRITE = 0;
        READ = 1;
    }

    /// The registers' numbers.
    register_id: u32 = "MLX5_REG_" in "linux/mlx5/driver.h" {
        PCAP = 0x5001;
        PMTU = 0x5003;
        PTYS = 0x5004;
        PAOS = 0x5006;
        PFCC = 0x5007;
        PPCNT = 0x5008;
        PVLC = 0x500f;
        NODE_DESC = 0x6001;
        HOST_ENDIANNESS = 0x7004;
    }

    /// A port's state in `paos_reg`.
    port_status: u32 = "MLX5_PORT_" in "linux/mlx5/driver.h" {
        UP = 1;
        DOWN = 2;
    }

    /// What QUERY_VPORT_STATE answers.
    vport_state: u32 = "MLX5_QUERY_VPORT_STATE_OUT_STATE_" in "linux/mlx5/mlx5_ifc.h" {
        DOWN = 0;
        UP = 1;
    }

    /// A port's link layer.
    port_type: u32 = "MLX5_CAP_PORT_TYPE_" in "linux/mlx5/mlx5_ifc.h" {
        IB = 0;
        ETH = 1;
    }

    /// Whether firmware checks command signatures.
    cmdif_checksum: u32 = "MLX5_CMD_HCA_CAP_CMDIF_CHECKSUM_" in "linux/mlx5/mlx5_ifc.h" {
        DISABLED = 0;
    }

    /// The fence that a card needs after a UMR request.
    umr_fence: u32 = "MLX5_CAP_UMR_FENCE_" in "linux/mlx5/mlx5_ifc.h" {
        SMALL = 1;
        NONE = 2;
    }

    /// Bits of `atomic_caps::ATOMIC_OPERATIONS`.
    atomic_ops: u32 = "MLX5_ATOMIC_OPS_" in "linux/mlx5/driver.h" {
        CMP_SWAP = 1;
        FETCH_ADD = 1 << 1;
        EXTENDED_CMP_SWAP = 1 << 2;
        EXTENDED_FETCH_ADD = 1 << 3;
    }

    /// Which clocks a card can stamp completions with.
    timestamp_cap: u32 = "MLX5_TIMESTAMP_FORMAT_CAP_" in "linux/mlx5/mlx5_ifc.h" {
        FREE_RUNNING = 0;
        REAL_TIME = 1;
        FREE_RUNNING_AND_REAL_TIME = 2;
    }

    /// Which clock stamps a QP's completions.
    timestamp_format: u32 = "MLX5_TIMESTAMP_FORMAT_" in "linux/mlx5/mlx5_ifc.h" {
        FREE_RUNNING = 0;
        DEFAULT = 1;
        REAL_TIME = 2;
    }

    /// The RoCE version of a GID.
    roce_version: u32 = "MLX5_ROCE_VERSION_" in "linux/mlx5/device.h" {
        V1 = 0 as "MLX5_ROCE_VERSION_1";
        V2 = 2 as "MLX5_ROCE_VERSION_2";
    }

    /// The IP version of a GID.
    roce_l3_type: u32 = "MLX5_ROCE_L3_TYPE_" in "linux/mlx5/device.h" {
        IPV4 = 0;
        IPV6 = 1;
    }

    /// Values of `qpc::STATE`.
    qp_state: u32 = "MLX5_QP_STATE_" in "linux/mlx5/qp.h" {
        RST = 0;
        INIT = 1;
        RTR = 2;
        RTS = 3;
        SQER = 4;
        ERR = 6;
    }

    /// Values of `qpc::ST`.
    qp_type: u32 = "MLX5_QPC_ST_" in "linux/mlx5/mlx5_ifc.h" {
        RC = 0;
        UC = 1;
        UD = 2;
        XRC = 3;
        DCI = 5;
        QP0 = 7;
        QP1 = 8;
        REG_UMR = 0xc;
    }

    /// Values of `qpc::PM_STATE`.
    pm_state: u32 = "MLX5_QPC_PM_STATE_" in "linux/mlx5/mlx5_ifc.h" {
        MIGRATED = 3;
    }

    /// Where a QP's receives come from.
    rq_type: u32 = "MLX5_" in "linux/mlx5/qp.h" {
        NON_ZERO_RQ = 0;
        SRQ_RQ = 1;
        ZERO_LEN_RQ = 3;
    }

    /// Values of `qpc::MTU`.
    mtu: u32 = "MLX5_QPC_" in "linux/mlx5/mlx5_ifc.h" {
        MTU_256_BYTES = 1;
        MTU_512_BYTES = 2;
        MTU_1K_BYTES = 3;
        MTU_2K_BYTES = 4;
        MTU_4K_BYTES = 5;
    }

    /// Which atomics a QP answers.
    atomic_mode: u32 = "MLX5_QPC_ATOMIC_MODE_" in "linux/mlx5/mlx5_ifc.h" {
        IB_SPEC = 1;
        UP_TO_8B = 3;
    }

    /// Values of `qpc::CS_REQ`.
    scatter_request: u32 = "MLX5_QPC_CS_REQ_" in "linux/mlx5/mlx5_ifc.h" {
        DISABLE = 0;
        UP_TO_32B = 0x11;
        UP_TO_64B = 0x22;
    }

    /// Values of `qpc::CS_RES`.
    scatter_response: u32 = "MLX5_QPC_CS_RES_" in "linux/mlx5/mlx5_ifc.h" {
        DISABLE = 0;
        UP_TO_32B = 1;
        UP_TO_64B = 2;
    }

    /// Bits of a transition's `opt_param_mask`.
    qp_optpar: u32 = "MLX5_QP_OPTPAR_" in "linux/mlx5/qp.h" {
        ALT_ADDR_PATH = 1;
        RRE = 1 << 1;
        RAE = 1 << 2;
        RWE = 1 << 3;
        PKEY_INDEX = 1 << 4;
        Q_KEY = 1 << 5;
        RNR_TIMEOUT = 1 << 6;
        PM_STATE = 1 << 10;
        PRI_PORT = 1 << 16;
        COUNTER_SET_ID = 1 << 25;
    }

    /// Values of `cqc::CQE_SZ`.
    cqe_size: u32 = "MLX5_CQC_CQE_SZ_" in "linux/mlx5/cq.h" {
        BYTES_64 = 0 as "MLX5_CQC_CQE_SZ_64_BYTES";
        BYTES_128 = 1 as "MLX5_CQC_CQE_SZ_128_BYTES";
        /// The card writes all 128 bytes of every entry.
        BYTES_128_PADDED = 2 as "CQE_STRIDE_128_PAD";
    }

    /// The `op_mod` of MODIFY_CQ.
    modify_cq_op: u32 = "MLX5_MODIFY_CQ_IN_OP_MOD_" in "linux/mlx5/mlx5_ifc.h" {
        MODIFY = 0 as "MLX5_MODIFY_CQ_IN_OP_MOD_MODIFY_CQ";
        RESIZE = 1 as "MLX5_MODIFY_CQ_IN_OP_MOD_RESIZE_CQ";
    }

    /// Which header a datagram's buffer starts with, on Ethernet.
    cqe_l3_header: u32 = "MLX5_CQE_ROCE_L3_HEADER_TYPE_" in "linux/mlx5/device.h" {
        GRH = 0;
        IPV6 = 1;
        IPV4 = 2;
    }

    /// Values of `cqc::STATUS`.
    cq_status: u32 = "MLX5_CQC_STATUS_" in "linux/mlx5/mlx5_ifc.h" {
        OK = 0;
        CQ_OVERFLOW = 9;
        CQ_WRITE_FAIL = 0xa;
    }

    /// Values of `cqc::ST`.
    cq_arm_state: u32 = "MLX5_CQC_ST_" in "linux/mlx5/mlx5_ifc.h" {
        SOLICITED_NOTIFICATION_REQUEST_ARMED = 6;
        NOTIFICATION_REQUEST_ARMED = 9;
        FIRED = 0xa;
    }

    /// Values of `eqc::ST`.
    eq_arm_state: u32 = "MLX5_EQC_ST_" in "linux/mlx5/mlx5_ifc.h" {
        ARMED = 9;
        FIRED = 0xa;
    }

    /// Values of `rmpc::STATE`.
    rmp_state: u32 = "MLX5_RMPC_STATE_" in "linux/mlx5/mlx5_ifc.h" {
        RDY = 1;
    }

    /// How the card finds a receive ring's next entry.
    wq_type: u32 = "MLX5_WQ_TYPE_" in "linux/mlx5/mlx5_ifc.h" {
        LINKED_LIST = 0;
        CYCLIC = 1;
    }

    /// How a memory key translates: not at all, by pages, or through other keys.
    access_mode: u32 = "MLX5_MKC_ACCESS_MODE_" in "linux/mlx5/mlx5_ifc.h" {
        PA = 0;
        MTT = 1;
        KLMS = 2;
        KSM = 3;
    }

    /// The parts of a memory key.
    mkey: u32 = "MLX5_MKEY_" in "linux/mlx5/driver.h" {
        /// A key is its index above an 8-bit tag.
        INDEX_SHIFT = 8 as "__builtin_ctz(mlx5_idx_to_mkey(1))";
        /// In `mkc::QPN`: the key is tied to no QP.
        ANY_QP = 0xff_ffff from "Linux mlx5_ib mr.c";
    }

    /// Rights in the low bits of a page entry.
    mtt: u64 = "MLX5_MTT_PERM_" in "linux/mlx5/mlx5_ifc.h" {
        READ = 1;
        WRITE = 1 << 1;
    }

    /// User contexts with a meaning of their own.
    uid: u32 = "MLX5_" in "linux/mlx5/mlx5_ifc.h" {
        /// Owns objects that every context may use.
        SHARED_RESOURCE_UID = 0xffff;
    }
}
