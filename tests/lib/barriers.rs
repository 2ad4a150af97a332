//! The driver's inlined barriers and stores, as functions that `tests/aarch64` can disassemble.

use bellpull_driver::mmio::{self, Register};

#[unsafe(no_mangle)]
unsafe fn doorbell(register: &Register, record: *mut u32, head: u16, request: *const u8) {
    // SAFETY: never run.
    unsafe { register.ring(record, head, request, 0) }
}

#[unsafe(no_mangle)]
unsafe fn blueflame(register: &Register, record: *mut u32, head: u16, request: *const u8) {
    // SAFETY: never run.
    unsafe { register.ring(record, head, request, 1) }
}

#[unsafe(no_mangle)]
unsafe fn record(record: *mut u32, value: u32) {
    // SAFETY: never run.
    unsafe { mmio::write_record(record, value) }
}

#[unsafe(no_mangle)]
unsafe fn counter(record: *mut u32, value: u16) {
    // SAFETY: never run.
    unsafe { mmio::write_counter(record, value) }
}

#[unsafe(no_mangle)]
fn ownership() {
    mmio::after_ownership_check();
}
