//! Flow tables, which steer the frames of an Ethernet interface.

use super::{constants, layouts};

layouts! {
    /// The limits of one type of flow table.
    flow_table_prop_layout[0x200] {
        FT_SUPPORT: Field(0x0, 1);
        FLOW_MODIFY_EN: Field(0x3, 1);
        MODIFY_ROOT: Field(0x4, 1);
        IDENTIFIED_MISS_TABLE_MODE: Field(0x5, 1);
        FLOW_TABLE_MODIFY: Field(0x6, 1);
        LOG_MAX_FT_SIZE: Field(0x22, 6);
        MAX_FT_LEVEL: Field(0x38, 8);
        LOG_MAX_FT_NUM: Field(0x78, 8);
        LOG_MAX_DESTINATION: Field(0x98, 8);
    }

    /// The flow tables that a function has.
    flow_table_nic_cap[0x8000] {
        FLOW_TABLE_PROPERTIES_NIC_RECEIVE: Nested(0x200, &flow_table_prop_layout::LAYOUT);
    }

    /// A flow table.
    flow_table_context[0x140] {
        TABLE_MISS_ACTION: Field(0x4, 4);
        LEVEL: Field(0x8, 8);
        LOG_SIZE: Field(0x18, 8);
        TABLE_MISS_ID: Field(0x28, 24);
    }

    /// Where an entry sends what it matches.
    dest_format_struct[0x40] {
        DESTINATION_TYPE: Field(0x0, 8);
        DESTINATION_ID: Field(0x8, 24);
    }

    /// An entry of a flow table.
    flow_context[0x1800] {
        GROUP_ID: Field(0x20, 32);
        ACTION: Field(0x70, 16);
        DESTINATION_LIST_SIZE: Field(0x88, 24);
        FLOW_COUNTER_LIST_SIZE: Field(0xa8, 24);
        DESTINATION: Array(0x1800, 128);
    }

    create_flow_table_in[0x200] {
        TABLE_TYPE: Field(0x80, 8);
        FLOW_TABLE_CONTEXT: Nested(0xc0, &flow_table_context::LAYOUT);
    }
    create_flow_table_out[0x80] {
        TABLE_ID: Field(0x48, 24);
    }

    modify_flow_table_in[0x200] {
        MODIFY_FIELD_SELECT: Field(0x70, 16);
        TABLE_TYPE: Field(0x80, 8);
        TABLE_ID: Field(0xa8, 24);
        FLOW_TABLE_CONTEXT: Nested(0xc0, &flow_table_context::LAYOUT);
    }
    modify_flow_table_out[0x80] {}

    destroy_flow_table_in[0x200] {
        TABLE_TYPE: Field(0x80, 8);
        TABLE_ID: Field(0xa8, 24);
    }
    destroy_flow_table_out[0x80] {}

    set_flow_table_root_in[0x200] {
        TABLE_TYPE: Field(0x80, 8);
        TABLE_ID: Field(0xa8, 24);
    }
    set_flow_table_root_out[0x80] {}

    create_flow_group_in[0x2000] {
        TABLE_TYPE: Field(0x80, 8);
        TABLE_ID: Field(0xa8, 24);
        START_FLOW_INDEX: Field(0xe0, 32);
        END_FLOW_INDEX: Field(0x120, 32);
    }
    create_flow_group_out[0x80] {
        GROUP_ID: Field(0x48, 24);
    }

    destroy_flow_group_in[0x200] {
        TABLE_TYPE: Field(0x80, 8);
        TABLE_ID: Field(0xa8, 24);
        GROUP_ID: Field(0xc0, 32);
    }
    destroy_flow_group_out[0x80] {}

    set_fte_in[0x1a00] {
        TABLE_TYPE: Field(0x80, 8);
        TABLE_ID: Field(0xa8, 24);
        MODIFY_ENABLE_MASK: Field(0xd8, 8);
        FLOW_INDEX: Field(0x100, 32);
        FLOW_CONTEXT: Nested(0x200, &flow_context::LAYOUT);
    }
    set_fte_out[0x80] {}

    delete_fte_in[0x200] {
        TABLE_TYPE: Field(0x80, 8);
        TABLE_ID: Field(0xa8, 24);
        FLOW_INDEX: Field(0x100, 32);
    }
    delete_fte_out[0x80] {}
}

constants! {
    /// Which traffic a flow table steers.
    flow_table_type: u32 = "FS_FT_" in "linux/mlx5/mlx5_ifc.h" {
        NIC_RX = 0 from "Linux mlx5/core/fs_core.h";
    }

    /// What becomes of a packet that no entry matches.
    table_miss: u32 = "MLX5_FLOW_TABLE_MISS_ACTION_" in "linux/mlx5/mlx5_ifc.h" {
        DEF = 0;
        FWD = 1;
    }

    /// What MODIFY_FLOW_TABLE changes, as bits.
    modify_flow_table: u32 = "MLX5_MODIFY_FLOW_TABLE_" in "linux/mlx5/mlx5_ifc.h" {
        MISS_TABLE_ID = 1;
    }

    /// What an entry does, as bits.
    flow_action: u32 = "MLX5_FLOW_CONTEXT_ACTION_" in "linux/mlx5/mlx5_ifc.h" {
        ALLOW = 1;
        DROP = 2;
        FWD_DEST = 4;
    }

    /// The kind of object that a destination names.
    flow_destination: u32 = "MLX5_IFC_FLOW_DESTINATION_TYPE_" in "linux/mlx5/mlx5_ifc.h" {
        FLOW_TABLE = 1;
        TIR = 2;
    }
}
