//! Registers, which ACCESS_REG reads and writes.

use super::layouts;

layouts! {
    /// Reads or writes a register; `op_mod` is an `access_reg_op`.
    access_register_in[0x80] {
        REGISTER_ID: Field(0x50, 16);
        ARGUMENT: Field(0x60, 32);
        REGISTER_DATA: Array(0x80, 32);
    }
    access_register_out[0x80] {
        REGISTER_DATA: Array(0x80, 32);
    }

    /// The byte order of the host.
    register_host_endianness[0x80] {
        /// Host endianness: 0 on a little-endian host.
        HE: Field(0x0, 1);
    }

    /// A port's MTU, in bytes.
    pmtu_reg[0x80] {
        LOCAL_PORT: Field(0x8, 8);
        MAX_MTU: Field(0x20, 16);
        ADMIN_MTU: Field(0x40, 16);
        OPER_MTU: Field(0x60, 16);
    }

    /// A port's wanted and actual state.
    paos_reg[0x80] {
        SWID: Field(0x0, 8);
        LOCAL_PORT: Field(0x8, 8);
        ADMIN_STATUS: Field(0x14, 4);
        OPER_STATUS: Field(0x1c, 4);
        ASE: Field(0x20, 1);
        EE: Field(0x21, 1);
        E: Field(0x3e, 2);
    }

    /// A port's type and speed.
    ptys_reg[0x200] {
        AN_DISABLE_ADMIN: Field(0x1, 1);
        AN_DISABLE_CAP: Field(0x2, 1);
        LOCAL_PORT: Field(0x8, 8);
        PLANE_IND: Field(0x18, 4);
        PROTO_MASK: Field(0x1d, 3);
        AN_STATUS: Field(0x20, 4);
        DATA_RATE_OPER: Field(0x30, 16);
        EXT_ETH_PROTO_CAPABILITY: Field(0x40, 32);
        ETH_PROTO_CAPABILITY: Field(0x60, 32);
        IB_LINK_WIDTH_CAPABILITY: Field(0x80, 16);
        IB_PROTO_CAPABILITY: Field(0x90, 16);
        EXT_ETH_PROTO_ADMIN: Field(0xa0, 32);
        ETH_PROTO_ADMIN: Field(0xc0, 32);
        IB_LINK_WIDTH_ADMIN: Field(0xe0, 16);
        IB_PROTO_ADMIN: Field(0xf0, 16);
        EXT_ETH_PROTO_OPER: Field(0x100, 32);
        ETH_PROTO_OPER: Field(0x120, 32);
        IB_LINK_WIDTH_OPER: Field(0x140, 16);
        IB_PROTO_OPER: Field(0x150, 16);
        CONNECTOR_TYPE: Field(0x17c, 4);
        ETH_PROTO_LP_ADVERTISE: Field(0x180, 32);
    }

    /// A time: `to_value` in milliseconds, seconds, minutes or hours, by `to_multiplier`.
    default_timeout[0x20] {
        TO_MULTIPLIER: Field(0x0, 3);
        TO_VALUE: Field(0xc, 20);
    }

    /// The time-outs that firmware advises.
    dtor_reg[0x200] {
        PCIE_TOGGLE_TO: Nested(0x20, &default_timeout::LAYOUT);
        HEALTH_POLL_TO: Nested(0xa0, &default_timeout::LAYOUT);
        FULL_CRDUMP_TO: Nested(0xc0, &default_timeout::LAYOUT);
        FW_RESET_TO: Nested(0xe0, &default_timeout::LAYOUT);
        FLUSH_ON_ERR_TO: Nested(0x100, &default_timeout::LAYOUT);
        PCI_SYNC_UPDATE_TO: Nested(0x120, &default_timeout::LAYOUT);
        TEAR_DOWN_TO: Nested(0x140, &default_timeout::LAYOUT);
        FSM_REACTIVATE_TO: Nested(0x160, &default_timeout::LAYOUT);
        RECLAIM_PAGES_TO: Nested(0x180, &default_timeout::LAYOUT);
        RECLAIM_VFS_PAGES_TO: Nested(0x1a0, &default_timeout::LAYOUT);
        RESET_UNLOAD_TO: Nested(0x1c0, &default_timeout::LAYOUT);
    }
}
