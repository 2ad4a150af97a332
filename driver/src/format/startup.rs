//! Commands that start and stop a function, and feed it pages.

use super::layouts;

layouts! {
    /// What every command starts with. Other layouts leave these rows out.
    mbox_in[0x80] as "alloc_pd_in" {
        OPCODE: Field(0x0, 16);
        /// The user context that the command acts for; 0 is the driver itself.
        UID: Field(0x10, 16);
        OP_MOD: Field(0x30, 16);
    }

    /// What every answer starts with. Other layouts leave these rows out.
    mbox_out[0x80] as "dealloc_pd_out" {
        /// A `cmd_status`.
        STATUS: Field(0x0, 8);
        /// Names the check in firmware that failed. The values are not published.
        SYNDROME: Field(0x20, 32);
    }

    /// The bit fields of [`InitSeg`](super::InitSeg), at the start of BAR 0.
    initial_seg[0x20060] {
        FW_REV_MINOR: Field(0x0, 16);
        FW_REV_MAJOR: Field(0x10, 16);
        CMD_INTERFACE_REV: Field(0x20, 16);
        FW_REV_SUBMINOR: Field(0x30, 16);
        CMDQ_PHY_ADDR_63_32: Field(0x80, 32);
        /// Written last: this word starts the command interface.
        CMDQ_PHY_ADDR_31_12: Field(0xa0, 20);
        NIC_INTERFACE: Field(0xb6, 2);
        LOG_CMDQ_SIZE: Field(0xb8, 4);
        /// Log2 of a command entry's size in bytes.
        LOG_CMDQ_STRIDE: Field(0xbc, 4);
        /// One bit for each command slot.
        COMMAND_DOORBELL_VECTOR: Field(0xc0, 32);
        /// Firmware takes no command until this clears.
        INITIALIZING: Field(0xfe0, 1);
        EMBEDDED_CPU: Field(0xfe8, 1);
        HEALTH_SYNDROME: Field(0x8080, 8);
        HEALTH_COUNTER: Field(0x8088, 24);
    }

    /// The bit fields of a [`CommandEntry`](super::CommandEntry)'s last byte.
    cmd_queue_entry[0x200] {
        STATUS: Field(0x1f8, 7);
        OWNERSHIP: Field(0x1ff, 1);
    }

    /// Wakes a function; the first command.
    enable_hca_in[0x80] {
        EMBEDDED_CPU_FUNCTION: Field(0x40, 1);
        FUNCTION_ID: Field(0x50, 16);
    }
    enable_hca_out[0x60] {}

    /// The last command.
    disable_hca_in[0x80] {
        EMBEDDED_CPU_FUNCTION: Field(0x40, 1);
        FUNCTION_ID: Field(0x50, 16);
    }
    disable_hca_out[0x60] {}

    /// Asks which steps of the command interface firmware speaks.
    query_issi_in[0x80] {}
    query_issi_out[0x380] {
        CURRENT_ISSI: Field(0x50, 16);
        /// One bit for each interface step that firmware offers.
        SUPPORTED_ISSI_DW0: Field(0x360, 32);
    }

    /// Chooses a step of the command interface.
    set_issi_in[0x80] {
        CURRENT_ISSI: Field(0x50, 16);
    }
    set_issi_out[0x80] {}

    /// Asks how much host memory firmware wants; `op_mod` is a `query_pages_op`.
    query_pages_in[0x80] {
        EMBEDDED_CPU_FUNCTION: Field(0x40, 1);
        FUNCTION_ID: Field(0x50, 16);
    }
    query_pages_out[0x80] {
        EMBEDDED_CPU_FUNCTION: Field(0x40, 1);
        FUNCTION_ID: Field(0x50, 16);
        /// Signed: negative when firmware has pages to give back.
        NUM_PAGES: Field(0x60, 32);
    }

    /// Gives pages or takes them back; `op_mod` is a `manage_pages_op`.
    manage_pages_in[0x80] {
        EMBEDDED_CPU_FUNCTION: Field(0x40, 1);
        FUNCTION_ID: Field(0x50, 16);
        INPUT_NUM_ENTRIES: Field(0x60, 32);
        /// The buffer's pages, by bus address.
        PAS: Array(0x80, 64);
    }
    manage_pages_out[0x80] {
        OUTPUT_NUM_ENTRIES: Field(0x40, 32);
        /// The buffer's pages, by bus address.
        PAS: Array(0x80, 64);
    }

    /// Reads capabilities; `op_mod` is a `cap_type` shifted left once, plus a `cap_mode`.
    query_hca_cap_in[0x80] {
        OTHER_FUNCTION: Field(0x40, 1);
        EC_VF_FUNCTION: Field(0x41, 1);
        FUNCTION_ID: Field(0x50, 16);
    }
    query_hca_cap_out[0x8080] {
        /// One of the capability layouts, chosen by `op_mod`.
        CAPABILITY: Bytes(0x80, 0x8000);
    }

    /// Changes current capabilities before INIT_HCA; `op_mod` is a `cap_type` shifted left once.
    set_hca_cap_in[0x8080] {
        OTHER_FUNCTION: Field(0x40, 1);
        EC_VF_FUNCTION: Field(0x41, 1);
        FUNCTION_ID: Field(0x50, 16);
        /// One of the capability layouts, chosen by `op_mod`.
        CAPABILITY: Bytes(0x80, 0x8000);
    }
    set_hca_cap_out[0x80] {}

    /// Opens the function for objects.
    init_hca_in[0x100] {
        SW_VHCA_ID: Field(0x62, 14);
        SW_OWNER_ID: Bytes(0x80, 0x80);
    }
    init_hca_out[0x80] {}

    /// Closes the function.
    teardown_hca_in[0x80] {
        PROFILE: Field(0x50, 16);
    }
    teardown_hca_out[0x80] {
        STATE: Field(0x7f, 1);
    }

    /// Who made the board.
    query_adapter_param_block[0x800] {
        IEEE_VENDOR_ID: Field(0xc8, 24);
        VSD_VENDOR_ID: Field(0xf0, 16);
        VSD: Bytes(0x100, 0x680);
        VSD_CONTD_PSID: Bytes(0x780, 0x80);
    }

    /// Reads the board's identity.
    query_adapter_in[0x80] {}
    query_adapter_out[0x880] {
        QUERY_ADAPTER_STRUCT: Nested(0x80, &query_adapter_param_block::LAYOUT);
    }

    /// Does nothing, and so tests the command path.
    nop_in[0x80] {}
    nop_out[0x80] {}
}
