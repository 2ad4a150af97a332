//! Counters, and the port registers that only stock drivers read.

use super::layouts;

layouts! {
    alloc_q_counter_in[0x80] {}
    alloc_q_counter_out[0x80] {
        COUNTER_SET_ID: Field(0x58, 8);
    }

    dealloc_q_counter_in[0x80] {
        COUNTER_SET_ID: Field(0x58, 8);
    }
    dealloc_q_counter_out[0x80] {}

    query_q_counter_in[0x100] {
        OTHER_VPORT: Field(0x40, 1);
        CLEAR: Field(0xc0, 1);
        COUNTER_SET_ID: Field(0xf8, 8);
    }
    query_q_counter_out[0x800] {}

    query_vport_counter_in[0x100] {
        OTHER_VPORT: Field(0x40, 1);
        PORT_NUM: Field(0x4c, 4);
    }
    query_vport_counter_out[0x1080] {}

    /// A group of a port's counters.
    ppcnt_reg[0x800] {
        LOCAL_PORT: Field(0x8, 8);
        GRP: Field(0x1a, 6);
    }

    /// An InfiniBand port's virtual lanes.
    pvlc_reg[0x80] {
        LOCAL_PORT: Field(0x8, 8);
        VL_HW_CAP: Field(0x3c, 4);
        VL_ADMIN: Field(0x5c, 4);
        VL_OPERATIONAL: Field(0x7c, 4);
    }

    /// An Ethernet port's flow control.
    pfcc_reg[0x100] {
        LOCAL_PORT: Field(0x8, 8);
        PPTX: Field(0x40, 1);
        PPRX: Field(0x60, 1);
    }
}
