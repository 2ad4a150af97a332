//! Commands that make and destroy everything but queue pairs.

use super::layouts;

layouts! {
    /// Takes a doorbell page.
    alloc_uar_in[0x80] {}
    alloc_uar_out[0x80] {
        UAR: Field(0x48, 24);
    }

    /// Returns a doorbell page.
    dealloc_uar_in[0x80] {
        UAR: Field(0x48, 24);
    }
    dealloc_uar_out[0x80] {}

    /// Makes a protection domain.
    alloc_pd_in[0x80] {}
    alloc_pd_out[0x80] {
        PD: Field(0x48, 24);
    }

    /// Destroys a protection domain.
    dealloc_pd_in[0x80] {
        PD: Field(0x48, 24);
    }
    dealloc_pd_out[0x80] {}

    /// Makes an event queue.
    create_eq_in[0x880] {
        EQ_CONTEXT_ENTRY: Nested(0x80, &eqc::LAYOUT);
        /// One bit for each `event_type`, in four 64-bit words, lowest word first.
        EVENT_BITMASK: Bytes(0x2c0, 0x100);
        /// The buffer's pages, by bus address.
        PAS: Array(0x880, 64);
    }
    create_eq_out[0x80] {
        EQ_NUMBER: Field(0x58, 8);
    }

    /// Destroys an event queue.
    destroy_eq_in[0x80] {
        EQ_NUMBER: Field(0x58, 8);
    }
    destroy_eq_out[0x80] {}

    /// Reads an event queue's context.
    query_eq_in[0x80] {
        EQ_NUMBER: Field(0x58, 8);
    }
    query_eq_out[0x880] {
        EQ_CONTEXT_ENTRY: Nested(0x80, &eqc::LAYOUT);
        /// One bit for each `event_type`, in four 64-bit words, lowest word first.
        EVENT_BITMASK: Field64(0x2c0);
        /// The buffer's pages, by bus address.
        PAS: Array(0x880, 64);
    }

    /// Makes a completion queue.
    create_cq_in[0x880] {
        CQ_CONTEXT: Nested(0x80, &cqc::LAYOUT);
        CQ_UMEM_OFFSET: Field64(0x280) from "UCX ib_mlx5_ifc.h";
        CQ_UMEM_ID: Field(0x2c0, 32) from "UCX ib_mlx5_ifc.h";
        /// The ring lies in a umem, and no page list follows.
        CQ_UMEM_VALID: Field(0x2e0, 1);
        /// The buffer's pages, by bus address.
        PAS: Array(0x880, 64);
    }
    create_cq_out[0x80] {
        CQN: Field(0x48, 24);
    }

    /// Destroys a completion queue.
    destroy_cq_in[0x80] {
        CQN: Field(0x48, 24);
    }
    destroy_cq_out[0x80] {}

    /// Reads a completion queue's context.
    modify_cq_in[0x880] {
        CQN: Field(0x48, 24);
        MODIFY_FIELD_SELECT_RESIZE_FIELD_SELECT: Field(0x60, 32);
        CQ_CONTEXT: Nested(0x80, &cqc::LAYOUT);
        CQ_UMEM_VALID: Field(0x2e0, 1);
        PAS: Array(0x880, 64);
    }
    modify_cq_out[0x80] {}
    query_cq_in[0x80] {
        CQN: Field(0x48, 24);
    }
    query_cq_out[0x880] {
        CQ_CONTEXT: Nested(0x80, &cqc::LAYOUT);
        /// The buffer's pages, by bus address.
        PAS: Array(0x880, 64);
    }

    /// Makes a memory key.
    create_mkey_in[0x880] {
        /// Each page entry carries its own `mtt` rights.
        PG_ACCESS: Field(0x60, 1);
        MKEY_UMEM_VALID: Field(0x61, 1);
        DATA_DIRECT: Field(0x62, 1);
        MEMORY_KEY_MKEY_ENTRY: Nested(0x80, &mkc::LAYOUT);
        /// Translation entries in this mailbox, in units of 16 bytes.
        TRANSLATIONS_OCTWORD_ACTUAL_SIZE: Field(0x300, 32);
        MKEY_UMEM_ID: Field(0x320, 32) from "UCX ib_mlx5_ifc.h";
        MKEY_UMEM_OFFSET: Field64(0x340) from "UCX ib_mlx5_ifc.h";
        /// Translation entries: 8-byte pages or 16-byte KLMs, by access mode.
        KLM_PAS_MTT: Array(0x880, 32);
    }
    create_mkey_out[0x80] {
        MKEY_INDEX: Field(0x48, 24);
    }

    /// Destroys a memory key.
    destroy_mkey_in[0x80] {
        MKEY_INDEX: Field(0x48, 24);
    }
    destroy_mkey_out[0x80] {}

    /// Reads a memory key's context.
    query_mkey_in[0x80] {
        MKEY_INDEX: Field(0x48, 24);
        /// Each page entry carries its own `mtt` rights.
        PG_ACCESS: Field(0x60, 1);
    }
    query_mkey_out[0x980] {
        MEMORY_KEY_MKEY_ENTRY: Nested(0x80, &mkc::LAYOUT);
        BSF0_KLM0_PAS_MTT0_1: Bytes(0x880, 0x80);
        BSF1_KLM1_PAS_MTT2_3: Bytes(0x900, 0x80);
    }

    /// Reads the keys that firmware reserves.
    query_special_contexts_in[0x80] {}
    query_special_contexts_out[0x100] {
        DUMP_FILL_MKEY: Field(0x40, 32);
        RESD_LKEY: Field(0x60, 32);
        NULL_MKEY: Field(0x80, 32);
        TERMINATE_SCATTER_LIST_MKEY: Field(0xa0, 32);
        REPEATED_MKEY: Field(0xc0, 32);
    }

    /// Makes a receive memory pool.
    create_rmp_in[0x880] {
        CTX: Nested(0x100, &rmpc::LAYOUT);
    }
    create_rmp_out[0x80] {
        RMPN: Field(0x48, 24);
    }

    /// Destroys a receive memory pool.
    destroy_rmp_in[0x80] {
        RMPN: Field(0x48, 24);
    }
    destroy_rmp_out[0x80] {}

    /// Reads a receive memory pool's context.
    query_rmp_in[0x80] {
        RMPN: Field(0x48, 24);
    }
    query_rmp_out[0x880] {
        RMP_CONTEXT: Nested(0x100, &rmpc::LAYOUT);
    }

    /// Which fields MODIFY_RMP changes.
    rmp_bitmask[0x40] {
        /// Limit that raises an event when fewer receives remain.
        LWM: Field(0x3f, 1);
    }

    /// Arms a receive memory pool's limit.
    modify_rmp_in[0x880] {
        RMP_STATE: Field(0x40, 4);
        RMPN: Field(0x48, 24);
        BITMASK: Nested(0x80, &rmp_bitmask::LAYOUT);
        CTX: Nested(0x100, &rmpc::LAYOUT);
    }
    modify_rmp_out[0x80] {}

    /// Makes a shared receive queue.
    create_srq_in[0x880] {
        SRQ_CONTEXT_ENTRY: Nested(0x80, &srqc::LAYOUT);
        /// The buffer's pages, by bus address.
        PAS: Array(0x880, 64);
    }
    create_srq_out[0x80] {
        SRQN: Field(0x48, 24);
    }

    /// Destroys a shared receive queue.
    destroy_srq_in[0x80] {
        SRQN: Field(0x48, 24);
    }
    destroy_srq_out[0x80] {}

    /// Reads a shared receive queue's context.
    query_srq_in[0x80] {
        SRQN: Field(0x48, 24);
    }
    query_srq_out[0x880] {
        SRQ_CONTEXT_ENTRY: Nested(0x80, &srqc::LAYOUT);
        /// The buffer's pages, by bus address.
        PAS: Array(0x880, 64);
    }

    /// Arms a shared receive queue's limit.
    arm_rq_in[0x80] {
        SRQ_NUMBER: Field(0x48, 24);
        /// Limit that raises an event when fewer receives remain.
        LWM: Field(0x70, 16);
    }
    arm_rq_out[0x80] {}

    /// A user context: the owner of one process's DevX objects.
    uctx[0x180] {
        CAP: Field(0x0, 32);
    }

    /// Makes a user context.
    create_uctx_in[0x200] {
        UCTX: Nested(0x80, &uctx::LAYOUT);
    }
    create_uctx_out[0x80] {
        UID: Field(0x50, 16);
    }

    /// Destroys a user context.
    destroy_uctx_in[0x80] {
        UID: Field(0x50, 16);
    }
    destroy_uctx_out[0x80] {}

    /// Pinned memory that a user context's objects may lie in.
    umem[0x100] {
        ATS: Field(0x80, 1);
        /// Log2 of the page size in units of 4 KiB.
        LOG_PAGE_SIZE: Field(0x9b, 5);
        /// Where the memory starts in its first page, in bytes.
        PAGE_OFFSET: Field(0xa0, 32);
        NUM_OF_MTT: Field64(0xc0);
        MTT: Array(0x100, 64);
    }

    /// Makes a umem.
    create_umem_in[0x180] {
        UMEM: Nested(0x80, &umem::LAYOUT);
    }
    create_umem_out[0x80] {
        UMEM_ID: Field(0x48, 24);
    }

    /// Destroys a umem.
    destroy_umem_in[0x80] {
        UMEM_ID: Field(0x48, 24);
    }
    destroy_umem_out[0x80] {}
}
