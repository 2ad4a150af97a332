//! Managing a function and its ports: table sizes, subnet management packets and PCI registers.

use super::{Be16, Be32, Be64, constants, layouts, structs};

structs! {
    /// A subnet management packet, as MAD_IFC carries it.
    Smp = "struct ib_smp" in "rdma/ib_smi.h" {
        base_version: u8;
        mgmt_class: u8;
        class_version: u8;
        method: u8;
        status: Be16;
        hop_ptr: u8;
        hop_cnt: u8;
        tid: Be64;
        /// An `smp_attribute`.
        attr_id: Be16;
        _resv: [u8; 2];
        attr_mod: Be32;
        mkey: Be64;
        dr_slid: Be16;
        dr_dlid: Be16;
        _reserved: [u8; 28];
        data: [u8; 64];
        initial_path: [u8; 64];
        return_path: [u8; 64];
    }

    /// The data of an SMP for `smp_attribute::NODE_INFO`.
    SmpNodeInfo = "struct ib_node_info" in "rdma/ib_smi.h" {
        base_version: u8;
        class_version: u8;
        node_type: u8;
        num_ports: u8;
        sys_guid: Be64;
        node_guid: Be64;
        port_guid: Be64;
        partition_cap: Be16;
        device_id: Be16;
        revision: Be32;
        local_port_num: u8;
        vendor_id: [u8; 3];
    }
}

layouts! {
    modify_hca_vport_context_in[0x1080] {
        OTHER_VPORT: Field(0x40, 1);
        PORT_NUM: Field(0x4c, 4);
        HCA_VPORT_CONTEXT: Nested(0x80, &hca_vport_context::LAYOUT);
    }
    modify_hca_vport_context_out[0x80] {}

    /// Which management services a port offers.
    pcap_reg[0xa0] {
        LOCAL_PORT: Field(0x8, 8);
        /// Its first word is PortInfo's capability mask.
        PORT_CAPABILITY_MASK: Bytes(0x20, 0x80);
    }

    /// The data of an SMP for `smp_attribute::PORT_INFO`.
    smp_port_info[0x200] from "Linux mlx5_ib mad.c, mlx5_query_mad_ifc_port" {
        GID_PREFIX: Field64(0x40);
        LID: Field(0x80, 16);
        SM_LID: Field(0x90, 16);
        CAP_MASK: Field(0xa0, 32);
        LOCAL_PORT_NUM: Field(0xe0, 8);
        LINK_WIDTH_ACTIVE: Field(0xf8, 8);
        /// An `ib_port_state`.
        PORT_STATE: Field(0x104, 4);
        PORT_PHYSICAL_STATE: Field(0x108, 4);
        LINK_SPEED_ACTIVE: Field(0x118, 4);
        /// An `mtu`.
        NEIGHBOR_MTU: Field(0x120, 4);
        VL_CAP: Field(0x128, 4);
        MTU_CAP: Field(0x14c, 4);
        GUID_CAP: Field(0x190, 8);
        SUBNET_TIMEOUT: Field(0x19b, 5);
    }
}

constants! {
    /// The header of an SMP that reads an attribute.
    smp_header: u8 = "IB_MGMT_" in "rdma/ib_mad.h" {
        BASE_VERSION = 1;
        CLASS_SUBN_LID_ROUTED = 1;
        CLASS_VERSION = 1 from "Linux ib_smi.h, ib_init_query_mad";
        CLASS_SUBN_DIRECTED_ROUTE = 0x81;
        METHOD_GET = 1;
        METHOD_GET_RESP = 0x81;
    }

    /// Why a MAD was not answered.
    mad_status: u16 = "IB_MGMT_MAD_STATUS_" in "rdma/ib_mad.h" {
        UNSUPPORTED_METHOD_ATTRIB = 0x0c;
        INVALID_ATTRIB_VALUE = 0x1c;
    }

    /// Values in the data of an SMP.
    smp_value: u32 = "IB_" in "rdma/ib_smi.h" {
        NODE_CA = 1 as "RDMA_NODE_IB_CA";
        /// Bits of the capability mask: services that a host may offer.
        PORT_SM = 1 << 1;
        PORT_CM_SUP = 1 << 16;
        PORT_DEVICE_MGMT_SUP = 1 << 19;
        WIDTH_4X = 2;
        SPEED_QDR = 4;
        MTU_4096 = 5;
        PHYS_STATE_POLLING = 2 as "IB_PORT_PHYS_STATE_POLLING";
        PHYS_STATE_LINK_UP = 5 as "IB_PORT_PHYS_STATE_LINK_UP";
    }

    /// What an SMP asks about.
    smp_attribute: u16 = "IB_SMP_ATTR_" in "rdma/ib_smi.h" {
        NODE_DESC = 0x10 as "be16_to_cpu(IB_SMP_ATTR_NODE_DESC)";
        NODE_INFO = 0x11 as "be16_to_cpu(IB_SMP_ATTR_NODE_INFO)";
        GUID_INFO = 0x14 as "be16_to_cpu(IB_SMP_ATTR_GUID_INFO)";
        PORT_INFO = 0x15 as "be16_to_cpu(IB_SMP_ATTR_PORT_INFO)";
        PKEY_TABLE = 0x16 as "be16_to_cpu(IB_SMP_ATTR_PKEY_TABLE)";
    }

    /// Bits of MAD_IFC's `op_mod`.
    mad_ifc_op: u32 = "" in "linux/mlx5/device.h" {
        IGNORE_MKEY = 1 from "Linux mlx5_ib mad.c, mlx5_MAD_IFC";
        IGNORE_BKEY = 2 from "Linux mlx5_ib mad.c, mlx5_MAD_IFC";
    }

    /// An InfiniBand port's logical state.
    ib_port_state: u32 = "IBV_PORT_" in "infiniband/verbs.h" {
        DOWN = 1;
        INIT = 2;
        ARMED = 3;
        ACTIVE = 4;
        ACTIVE_DEFER = 5;
    }

    /// How `cmd_hca_cap` counts a port's tables: the smallest size, shifted left by the field.
    port_table: u32 = "MLX5_" in "linux/mlx5/device.h" {
        MIN_PKEY_TABLE_SIZE = 128;
        MAX_LOG_PKEY_TABLE = 5;
        MIN_GID_TABLE_SIZE = 8 from "Linux driver.h, mlx5_get_gid_table_len";
        MAX_LOG_GID_TABLE = 4 from "Linux driver.h, mlx5_get_gid_table_len";
        /// As an index: the whole table.
        ALL_ENTRIES = 0xffff from "Linux vport.c, mlx5_query_hca_vport_pkey";
    }

    /// RoCE's capability bits, port range and packet overheads.
    roce: u32 = "MLX5_ROCE_" in "linux/mlx5/device.h" {
        VERSION_2_CAP = 1 << 2;
        MIN_UDP_SOURCE_PORT = 0xc000 from "Linux ib_verbs.h, IB_ROCE_UDP_ENCAP_VALID_PORT_MIN";
        /// What a port's MTU counts beyond the IP packet: Ethernet header, VLAN tag and checksum.
        FRAME_BYTES = 22 from "Linux mlx5 en.h, MLX5E_ETH_HARD_MTU";
        /// The longest headers between an IP packet's start and its payload, and the ICRC.
        HEADER_BYTES = 96 from "Linux ib_addr.h, iboe_get_mtu";
    }

    /// Bits of `atomic_caps::ATOMIC_SIZE_QP`.
    atomic_size: u32 = "MLX5_ATOMIC_SIZE_QP_" in "linux/mlx5/device.h" {
        BYTES_8 = 1 << 3 from "Linux mlx5_ib main.c";
        /// The sizes that `qpc::ATOMIC_MODE` can name: up to 256 bytes.
        KNOWN = 0x1ff from "Linux mlx5_ib qp.c, atomic_size_to_mode";
    }

    /// Bits of a page request's `ec_function`.
    page_request: u16 = "" in "linux/mlx5/device.h" {
        EC_FUNCTION = 0x8000 from "Linux pagealloc.c";
    }

    /// Signs of failure that `initial_seg` has no field for, or too narrow a one.
    health: u32 = "MLX5_" in "linux/mlx5/device.h" {
        /// A `nic_interface` in `InitSeg::cmdq_addr_l_sz`.
        NIC_STATE_SHIFT = 8 from "Linux health.c, mlx5_get_nic_state";
        NIC_STATE_MASK = 7 from "Linux health.c, mlx5_get_nic_state";
        /// In `HealthBuffer::rfr_severity`.
        RESET_WANTED = 0x80 from "Linux health.c, mlx5_health_get_rfr";
    }

    /// PCI's command register, in configuration space.
    pci_command: u16 = "PCI_COMMAND_" in "linux/pci_regs.h" {
        OFFSET = 4 as "PCI_COMMAND";
        MEMORY = 2;
        MASTER = 4;
    }
}
