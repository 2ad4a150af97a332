//! The instructions, for x86-64 and aarch64.
//!
//! The choices follow the kernel's `dma_wmb` and `dma_rmb` for host memory, and rdma-core's
//! `udma_barrier.h` for write-combining memory. Each `asm!` is also a compiler barrier.

use std::arch::asm;

#[cfg(not(all(any(target_arch = "x86_64", target_arch = "aarch64"), target_endian = "little")))]
compile_error!("bellpull knows the memory barriers of x86-64 and little-endian aarch64 only");

macro_rules! barrier {
    ($(#[$doc:meta])* $name:ident, x86_64: $x86:literal, aarch64: $arm:literal) => {
        $(#[$doc])*
        #[inline(always)]
        pub fn $name() {
            // SAFETY: a barrier reads and writes nothing.
            unsafe {
                #[cfg(target_arch = "x86_64")]
                asm!($x86, options(nostack, preserves_flags));
                #[cfg(target_arch = "aarch64")]
                asm!($arm, options(nostack, preserves_flags));
            }
        }
    };
}

barrier! {
    /// Makes ring entries visible to the card before the doorbell record that announces them.
    before_record, x86_64: "", aarch64: "dmb oshst"
}

barrier! {
    /// Keeps reads of an entry, and of its payload, behind the read of its ownership bit.
    after_ownership_check, x86_64: "", aarch64: "dmb oshld"
}

barrier! {
    /// Finishes stores to host memory before a store to a write-combining page can overtake them.
    before_register, x86_64: "sfence", aarch64: "dsb st"
}

barrier! {
    /// Pushes the write-combining buffer out to the card, ahead of any later doorbell.
    flush_register, x86_64: "sfence", aarch64: "dsb st"
}

/// Copies one basic block to a BlueFlame buffer, in ascending order and with nothing in between,
/// so that the processor combines it into one 64-byte PCIe write.
///
/// # Safety
/// Both pointers must be valid for 64 bytes, and aligned to 64.
#[inline(always)]
pub unsafe fn copy_block(to: *mut u8, from: *const u8) {
    // SAFETY: the caller vouches for both ranges, and only the named scratch registers change.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "movaps {a}, [{from}]",
            "movaps {b}, [{from} + 16]",
            "movaps {c}, [{from} + 32]",
            "movaps {d}, [{from} + 48]",
            "movaps [{to}], {a}",
            "movaps [{to} + 16], {b}",
            "movaps [{to} + 32], {c}",
            "movaps [{to} + 48], {d}",
            to = in(reg) to, from = in(reg) from,
            a = out(xmm_reg) _, b = out(xmm_reg) _, c = out(xmm_reg) _, d = out(xmm_reg) _,
            options(nostack, preserves_flags),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "ld1 {{v0.2d, v1.2d, v2.2d, v3.2d}}, [{from}]",
            "st1 {{v0.2d, v1.2d, v2.2d, v3.2d}}, [{to}]",
            to = in(reg) to, from = in(reg) from,
            out("v0") _, out("v1") _, out("v2") _, out("v3") _,
            options(nostack, preserves_flags),
        );
    }
}
