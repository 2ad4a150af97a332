//! VFIO's ioctls and their arguments, all in the header check.

use crate::format::{constants, structs};

constants! {
    /// The ioctls of a container, a group and a device.
    request: u32 = "VFIO_" in "uapi/linux/vfio.h" {
        CHECK_EXTENSION = 0x3b65;
        SET_IOMMU = 0x3b66;
        GROUP_GET_STATUS = 0x3b67;
        GROUP_SET_CONTAINER = 0x3b68;
        GROUP_GET_DEVICE_FD = 0x3b6a;
        DEVICE_GET_REGION_INFO = 0x3b6c;
        DEVICE_GET_IRQ_INFO = 0x3b6d;
        DEVICE_SET_IRQS = 0x3b6e;
        DEVICE_RESET = 0x3b6f;
        IOMMU_GET_INFO = 0x3b70;
        IOMMU_MAP_DMA = 0x3b71;
        IOMMU_UNMAP_DMA = 0x3b72;
    }

    /// Flags and indices in their arguments.
    vfio: u32 = "VFIO_" in "uapi/linux/vfio.h" {
        TYPE1V2_IOMMU = 3 as "VFIO_TYPE1v2_IOMMU";
        GROUP_FLAGS_VIABLE = 1 << 0;
        PCI_BAR0_REGION_INDEX = 0;
        PCI_CONFIG_REGION_INDEX = 7;
        PCI_MSIX_IRQ_INDEX = 2;
        IRQ_SET_DATA_EVENTFD = 1 << 2;
        IRQ_SET_ACTION_TRIGGER = 1 << 5;
        IOMMU_INFO_CAPS = 1 << 1;
        IOMMU_TYPE1_INFO_CAP_IOVA_RANGE = 1;
        DMA_MAP_FLAG_READ = 1 << 0;
        DMA_MAP_FLAG_WRITE = 1 << 1;
    }
}

structs! {
    /// Whether a group can be used.
    GroupStatus = "struct vfio_group_status" in "uapi/linux/vfio.h" {
        argsz: u32;
        flags: u32;
    }

    /// Where a BAR, or the configuration space, lies in a device's descriptor.
    RegionInfo = "struct vfio_region_info" in "uapi/linux/vfio.h" {
        argsz: u32;
        flags: u32;
        index: u32;
        cap_offset: u32;
        size: u64;
        offset: u64;
    }

    /// How many interrupts of one kind a device has.
    IrqInfo = "struct vfio_irq_info" in "uapi/linux/vfio.h" {
        argsz: u32;
        flags: u32;
        index: u32;
        count: u32;
    }

    /// Acts on a run of interrupts. Their descriptors follow, if the flags say so.
    IrqSet = "struct vfio_irq_set" in "uapi/linux/vfio.h" {
        argsz: u32;
        flags: u32;
        index: u32;
        start: u32;
        count: u32;
    }

    /// What an IOMMU can do. A chain of capabilities follows.
    IommuInfo = "struct vfio_iommu_type1_info" in "uapi/linux/vfio.h" {
        argsz: u32;
        flags: u32;
        iova_pgsizes: u64;
        cap_offset: u32;
        _pad: u32;
    }

    /// Starts each of those capabilities.
    CapHeader = "struct vfio_info_cap_header" in "uapi/linux/vfio.h" {
        id: u16;
        version: u16;
        next: u32;
    }

    /// The capability that lists the usable addresses. Its ranges follow.
    IovaRanges = "struct vfio_iommu_type1_info_cap_iova_range" in "uapi/linux/vfio.h" {
        header: CapHeader;
        nr_iovas: u32;
        _reserved: u32;
    }

    /// Both ends count.
    IovaRange = "struct vfio_iova_range" in "uapi/linux/vfio.h" {
        start: u64;
        end: u64;
    }

    /// Opens pages to DMA.
    DmaMap = "struct vfio_iommu_type1_dma_map" in "uapi/linux/vfio.h" {
        argsz: u32;
        flags: u32;
        vaddr: u64;
        iova: u64;
        size: u64;
    }

    /// Ends that. The kernel sets `size` to what it has unmapped.
    DmaUnmap = "struct vfio_iommu_type1_dma_unmap" in "uapi/linux/vfio.h" {
        argsz: u32;
        flags: u32;
        iova: u64;
        size: u64;
    }
}
