//! Ports: their state, addresses and registers.

use super::layouts;

layouts! {
    /// Asks whether an Ethernet port is up.
    query_vport_state_in[0x80] {
        OTHER_VPORT: Field(0x40, 1);
        VPORT_NUMBER: Field(0x50, 16);
    }
    query_vport_state_out[0x80] {
        ADMIN_STATE: Field(0x78, 4);
        STATE: Field(0x7c, 4);
    }

    /// A MAC address in eight bytes.
    mac_address_layout[0x40] {
        MAC_ADDR_47_32: Field(0x10, 16);
        MAC_ADDR_31_0: Field(0x20, 32);
    }

    /// The Ethernet side of a function's port.
    nic_vport_context[0x800] {
        MIN_WQE_INLINE_MODE: Field(0x5, 3);
        DISABLE_MC_LOCAL_LB: Field(0x1d, 1);
        DISABLE_UC_LOCAL_LB: Field(0x1e, 1);
        ROCE_EN: Field(0x1f, 1);
        ARM_CHANGE_EVENT: Field(0x20, 1);
        EVENT_ON_MTU: Field(0x3b, 1);
        EVENT_ON_PROMISC_CHANGE: Field(0x3c, 1);
        EVENT_ON_VLAN_CHANGE: Field(0x3d, 1);
        EVENT_ON_MC_ADDRESS_CHANGE: Field(0x3e, 1);
        EVENT_ON_UC_ADDRESS_CHANGE: Field(0x3f, 1);
        VHCA_ID_TYPE: Field(0x40, 1);
        AFFILIATION_CRITERIA: Field(0x4c, 4);
        AFFILIATED_VHCA_ID: Field(0x50, 16);
        SD_GROUP: Field(0x101, 3);
        /// In bytes.
        MTU: Field(0x130, 16);
        SYSTEM_IMAGE_GUID: Field64(0x140);
        PORT_GUID: Field64(0x180);
        NODE_GUID: Field64(0x1c0);
        QKEY_VIOLATION_COUNTER: Field(0x340, 16);
        PROMISC_UC: Field(0x780, 1);
        PROMISC_MC: Field(0x781, 1);
        PROMISC_ALL: Field(0x782, 1);
        ALLOWED_LIST_TYPE: Field(0x785, 3);
        ALLOWED_LIST_SIZE: Field(0x794, 12);
        PERMANENT_ADDRESS: Nested(0x7a0, &mac_address_layout::LAYOUT);
        CURRENT_UC_MAC_ADDRESS: Array(0x800, 64);
    }

    /// Reads the Ethernet side of a port.
    query_nic_vport_context_in[0x80] {
        OTHER_VPORT: Field(0x40, 1);
        VPORT_NUMBER: Field(0x50, 16);
        ALLOWED_LIST_TYPE: Field(0x65, 3);
    }
    query_nic_vport_context_out[0x880] {
        NIC_VPORT_CONTEXT: Nested(0x80, &nic_vport_context::LAYOUT);
    }

    /// Which fields MODIFY_NIC_VPORT_CONTEXT changes.
    modify_nic_vport_field_select[0x20] {
        AFFILIATION: Field(0x12, 1);
        DISABLE_UC_LOCAL_LB: Field(0x14, 1);
        DISABLE_MC_LOCAL_LB: Field(0x15, 1);
        NODE_GUID: Field(0x16, 1);
        PORT_GUID: Field(0x17, 1);
        MIN_INLINE: Field(0x18, 1);
        /// An `mtu` code.
        MTU: Field(0x19, 1);
        CHANGE_EVENT: Field(0x1a, 1);
        PROMISC: Field(0x1b, 1);
        PERMANENT_ADDRESS: Field(0x1c, 1);
        ADDRESSES_LIST: Field(0x1d, 1);
        ROCE_EN: Field(0x1e, 1);
    }

    /// Changes the Ethernet side of a port, as to turn RoCE on.
    modify_nic_vport_context_in[0x1000] {
        OTHER_VPORT: Field(0x40, 1);
        VPORT_NUMBER: Field(0x50, 16);
        FIELD_SELECT: Nested(0x60, &modify_nic_vport_field_select::LAYOUT);
        NIC_VPORT_CONTEXT: Nested(0x800, &nic_vport_context::LAYOUT);
    }
    modify_nic_vport_context_out[0x80] {}

    /// The InfiniBand side of a function's port.
    hca_vport_context[0x1000] {
        FIELD_SELECT: Field(0x0, 32);
        SM_VIRT_AWARE: Field(0x100, 1);
        HAS_SMI: Field(0x101, 1);
        HAS_RAW: Field(0x102, 1);
        GRH_REQUIRED: Field(0x103, 1);
        NUM_PORT_PLANE: Field(0x108, 8);
        PORT_PHYSICAL_STATE: Field(0x110, 4);
        VPORT_STATE_POLICY: Field(0x114, 4);
        PORT_STATE: Field(0x118, 4);
        VPORT_STATE: Field(0x11c, 4);
        SYSTEM_IMAGE_GUID: Field64(0x140);
        PORT_GUID: Field64(0x180);
        NODE_GUID: Field64(0x1c0);
        CAP_MASK1: Field(0x200, 32);
        CAP_MASK1_FIELD_SELECT: Field(0x220, 32);
        CAP_MASK2: Field(0x240, 32);
        CAP_MASK2_FIELD_SELECT: Field(0x260, 32);
        LID: Field(0x300, 16);
        INIT_TYPE_REPLY: Field(0x314, 4);
        LMC: Field(0x318, 3);
        SUBNET_TIMEOUT: Field(0x31b, 5);
        SM_LID: Field(0x320, 16);
        SM_SL: Field(0x330, 4);
        QKEY_VIOLATION_COUNTER: Field(0x340, 16);
        PKEY_VIOLATION_COUNTER: Field(0x350, 16);
    }

    /// Reads the InfiniBand side of a port.
    query_hca_vport_context_in[0x80] {
        OTHER_VPORT: Field(0x40, 1);
        PORT_NUM: Field(0x4c, 4);
        VPORT_NUMBER: Field(0x50, 16);
    }
    query_hca_vport_context_out[0x1080] {
        HCA_VPORT_CONTEXT: Nested(0x80, &hca_vport_context::LAYOUT);
    }

    /// Reads an InfiniBand port's GIDs.
    query_hca_vport_gid_in[0x80] {
        OTHER_VPORT: Field(0x40, 1);
        PORT_NUM: Field(0x4c, 4);
        VPORT_NUMBER: Field(0x50, 16);
        GID_INDEX: Field(0x70, 16);
    }
    query_hca_vport_gid_out[0x80] {
        GIDS_NUM: Field(0x60, 16);
        GID: Array(0x80, 128);
    }

    /// An entry of the partition table.
    pkey[0x20] {
        PKEY: Field(0x10, 16);
    }

    /// Reads a port's partition keys.
    query_hca_vport_pkey_in[0x80] {
        OTHER_VPORT: Field(0x40, 1);
        PORT_NUM: Field(0x4c, 4);
        VPORT_NUMBER: Field(0x50, 16);
        PKEY_INDEX: Field(0x70, 16);
    }
    query_hca_vport_pkey_out[0x80] {
        PKEY: Array(0x80, 32);
    }

    /// An entry of a RoCE port's GID table.
    roce_addr_layout[0x100] {
        /// An IPv6 address, or an IPv4 address mapped into one.
        SOURCE_L3_ADDRESS: Bytes(0x0, 0x80);
        VLAN_VALID: Field(0x83, 1);
        VLAN_ID: Field(0x84, 12);
        SOURCE_MAC_47_32: Field(0x90, 16);
        SOURCE_MAC_31_0: Field(0xa0, 32);
        ROCE_L3_TYPE: Field(0xd4, 4);
        /// A `roce_version`.
        ROCE_VERSION: Field(0xd8, 8);
    }

    /// Writes an entry of a RoCE port's GID table.
    set_roce_address_in[0x180] {
        ROCE_ADDRESS_INDEX: Field(0x40, 16);
        VHCA_PORT_NUM: Field(0x5c, 4);
        ROCE_ADDRESS: Nested(0x80, &roce_addr_layout::LAYOUT);
    }
    set_roce_address_out[0x80] {}

    /// Reads an entry of a RoCE port's GID table.
    query_roce_address_in[0x80] {
        ROCE_ADDRESS_INDEX: Field(0x40, 16);
        VHCA_PORT_NUM: Field(0x5c, 4);
    }
    query_roce_address_out[0x180] {
        ROCE_ADDRESS: Nested(0x80, &roce_addr_layout::LAYOUT);
    }

    /// Hands a management datagram to the port's own agent.
    mad_ifc_in[0x880] {
        REMOTE_LID: Field(0x40, 16);
        PLANE_INDEX: Field(0x50, 8);
        PORT: Field(0x58, 8);
        MAD: Bytes(0x80, 0x800);
    }
    mad_ifc_out[0x880] {
        RESPONSE_MAD_PACKET: Bytes(0x80, 0x800);
    }

    set_l2_table_entry_in[0x200] {
        TABLE_INDEX: Field(0xa8, 24);
        SILENT_MODE_VALID: Field(0xf0, 1);
        SILENT_MODE: Field(0xf1, 1);
        VLAN_VALID: Field(0xf3, 1);
        VLAN: Field(0xf4, 12);
        MAC_ADDRESS: Nested(0x100, &mac_address_layout::LAYOUT);
    }
    set_l2_table_entry_out[0x80] {}
    delete_l2_table_entry_in[0x200] {
        TABLE_INDEX: Field(0xa8, 24);
    }
    delete_l2_table_entry_out[0x80] {}
}
