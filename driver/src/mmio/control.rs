//! The big-endian registers of a function's init segment and event queues.

use std::ptr::NonNull;

use super::cpu;

/// Reads a register, before any later read of what the card has written to host memory.
///
/// # Safety
/// `register` must be an aligned word of a mapped BAR.
pub unsafe fn read_register(register: NonNull<u32>) -> u32 {
    // SAFETY: the caller's promise.
    let value = unsafe { register.read_volatile() };
    cpu::after_ownership_check();
    u32::from_be(value)
}

/// Writes a register, after all earlier reads and writes of host memory.
///
/// # Safety
/// As [`read_register`].
pub unsafe fn write_register(register: NonNull<u32>, value: u32) {
    // An event queue's doorbell frees the entries that were just read.
    cpu::after_ownership_check();
    cpu::before_register();
    // SAFETY: the caller's promise.
    unsafe { register.write_volatile(value.to_be()) }
}
