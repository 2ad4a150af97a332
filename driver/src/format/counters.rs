//! Counters, and the port registers that only stock drivers read.

use super::{constants, layouts};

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
    query_vport_counter_out[0x1080] {
        RECEIVED_IB_UNICAST: Nested(0x180, &traffic_counter::LAYOUT);
        TRANSMITTED_IB_UNICAST: Nested(0x200, &traffic_counter::LAYOUT);
    }
    traffic_counter[0x80] {
        PACKETS: Field64(0x0);
        OCTETS: Field64(0x40);
    }

    /// A group of a port's counters.
    ppcnt_reg[0x800] {
        LOCAL_PORT: Field(0x8, 8);
        GRP: Field(0x1a, 6);
        COUNTER_SET: Bytes(0x40, 0x7c0);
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

constants! {
    /// The groups of `ppcnt_reg`.
    counter_group: u32 = "MLX5_" in "linux/mlx5/device.h" {
        IEEE_802_3_COUNTERS_GROUP = 0;
        RFC_2863_COUNTERS_GROUP = 1;
        RFC_2819_COUNTERS_GROUP = 2;
        RFC_3635_COUNTERS_GROUP = 3;
        ETHERNET_EXTENDED_COUNTERS_GROUP = 5;
        PER_PRIORITY_COUNTERS_GROUP = 0x10;
        PER_TRAFFIC_CLASS_COUNTERS_GROUP = 0x11;
        PHYSICAL_LAYER_COUNTERS_GROUP = 0x12;
        INFINIBAND_PORT_COUNTERS_GROUP = 0x20;
    }

    /// Speeds and widths in `ptys_reg`, as bits.
    link_speed: u32 = "MLX5_PTYS_" in "linux/mlx5/port.h" {
        ETHERNET_100G = 1 << 20 as "1 << MLX5E_100GBASE_CR4";
        EDR = 32 from "Linux ib_verbs.h, IB_SPEED_EDR";
        WIDTH_4X = 1 << 2;
    }
}
