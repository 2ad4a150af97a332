//! What `mlx5_ib` adds to the shared commands.

use crate::format::structs;

structs! {
    /// Goes with GET_CONTEXT.
    Mlx5Context = "struct mlx5_ib_alloc_ucontext_req_v2" in "rdma/mlx5-abi.h" {
        total_num_bfregs: u32;
        num_low_latency_bfregs: u32;
        flags: u32;
        comp_mask: u32;
        max_cqe_version: u8;
        _reserved: [u8; 7];
        lib_caps: u64;
    }

    /// Its answer.
    Mlx5ContextAnswer = "struct mlx5_ib_alloc_ucontext_resp" in "rdma/mlx5-abi.h" {
        qp_tab_size: u32;
        bf_reg_size: u32;
        tot_bfregs: u32;
        cache_line_size: u32;
        max_sq_desc_sz: u16;
        max_rq_desc_sz: u16;
        max_send_wqebb: u32;
        max_recv_wr: u32;
        max_srq_recv_wr: u32;
        num_ports: u16;
        flow_action_flags: u16;
        comp_mask: u32;
        response_length: u32;
        cqe_version: u8;
        cmds_supp_uhw: u8;
        eth_min_inline: u8;
        clock_info_versions: u8;
        hca_core_clock_offset: u64;
        log_uar_size: u32;
        num_uars_per_page: u32;
        num_dyn_bfregs: u32;
        dump_fill_mkey: u32;
    }

    /// Comes back from ALLOC_PD.
    Mlx5PdAnswer = "struct mlx5_ib_alloc_pd_resp" in "rdma/mlx5-abi.h" {
        pdn: u32;
    }

    /// Goes with CREATE_CQ.
    Mlx5Cq = "struct mlx5_ib_create_cq" in "rdma/mlx5-abi.h" {
        buf_addr: u64;
        db_addr: u64;
        cqe_size: u32;
        cqe_comp_en: u8;
        cqe_comp_res_format: u8;
        flags: u16;
        uar_page_index: u16;
        _reserved: [u8; 6];
    }

    /// Its answer.
    Mlx5CqAnswer = "struct mlx5_ib_create_cq_resp" in "rdma/mlx5-abi.h" {
        cqn: u32;
        _reserved: u32;
    }

    /// Goes with CREATE_SRQ.
    Mlx5Srq = "struct mlx5_ib_create_srq" in "rdma/mlx5-abi.h" {
        buf_addr: u64;
        db_addr: u64;
        flags: u32;
        _reserved0: u32;
        uidx: u32;
        _reserved1: u32;
    }

    /// Its answer.
    Mlx5SrqAnswer = "struct mlx5_ib_create_srq_resp" in "rdma/mlx5-abi.h" {
        srqn: u32;
        _reserved: u32;
    }

    /// Goes with CREATE_QP.
    Mlx5Qp = "struct mlx5_ib_create_qp" in "rdma/mlx5-abi.h" {
        buf_addr: u64;
        db_addr: u64;
        sq_wqe_count: u32;
        rq_wqe_count: u32;
        rq_wqe_shift: u32;
        flags: u32;
        uidx: u32;
        bfreg_index: u32;
        sq_buf_addr: u64;
        ece_options: u32;
        _reserved: u32;
    }

    /// Its answer.
    Mlx5QpAnswer = "struct mlx5_ib_create_qp_resp" in "rdma/mlx5-abi.h" {
        bfreg_index: u32;
        _rest: [u32; 9];
    }

    /// Comes back from CREATE_AH on Ethernet.
    Mlx5AhAnswer = "struct mlx5_ib_create_ah_resp" in "rdma/mlx5-abi.h" {
        response_length: u32;
        dmac: [u8; 6];
        _reserved: [u8; 6];
    }

    /// Comes before each event on a DevX event channel.
    DevxEventHeader = "struct mlx5_ib_uapi_devx_async_event_hdr" in "rdma/mlx5_user_ioctl_verbs.h" {
        cookie: u64;
    }
}
