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
        LOCAL_PORT: Field(0x8, 8);
        ETH_PROTO_CAPABILITY: Field(0x60, 32);
        IB_LINK_WIDTH_CAPABILITY: Field(0x80, 16);
        IB_PROTO_CAPABILITY: Field(0x90, 16);
        ETH_PROTO_ADMIN: Field(0xc0, 32);
        IB_LINK_WIDTH_ADMIN: Field(0xe0, 16);
        IB_PROTO_ADMIN: Field(0xf0, 16);
        ETH_PROTO_OPER: Field(0x120, 32);
        IB_LINK_WIDTH_OPER: Field(0x140, 16);
        IB_PROTO_OPER: Field(0x150, 16);
    }
}
