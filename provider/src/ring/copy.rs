//! A copy for the few bytes of a small message, where a call to `memcpy` would be most of the cost.

/// Copies the first and the last `size_of::<T>()` bytes, which may overlap.
#[inline(always)]
unsafe fn copy_ends<T>(to: *mut u8, from: &[u8]) {
    let (last, from) = (from.len() - size_of::<T>(), from.as_ptr());
    // SAFETY: the caller checked that both ranges hold a `T`.
    unsafe {
        to.cast::<T>().write_unaligned(from.cast::<T>().read_unaligned());
        to.add(last).cast::<T>().write_unaligned(from.add(last).cast::<T>().read_unaligned());
    }
}

/// Copies `from` to `to`, and touches nothing else. Up to 64 bytes take no call.
///
/// # Safety
/// `to` must be valid for `from.len()` bytes that do not overlap `from`.
#[inline(always)]
pub unsafe fn copy_bytes(to: *mut u8, from: &[u8]) {
    let len = from.len();
    // SAFETY: each arm moves no byte outside `0..len`.
    unsafe {
        if len.wrapping_sub(8) <= 8 {
            return copy_ends::<u64>(to, from);
        }
        // Not rare, but this lets the shortest messages run straight through.
        std::hint::cold_path();
        if len > 64 {
            to.copy_from_nonoverlapping(from.as_ptr(), len);
        } else if len > 32 {
            copy_ends::<[u8; 32]>(to, from);
        } else if len > 16 {
            copy_ends::<[u8; 16]>(to, from);
        } else if len >= 4 {
            copy_ends::<u32>(to, from);
        } else if len > 0 {
            copy_ends::<u8>(to, from);
            to.add(len / 2).write(from[len / 2]);
        }
    }
}

#[test]
fn every_length_is_copied_exactly() {
    let from: Vec<u8> = (1..=100).collect();
    for len in 0..=100 {
        let mut to = [0; 102];
        // SAFETY: `to` has room.
        unsafe { copy_bytes(to.as_mut_ptr().add(1), &from[..len]) };
        assert_eq!(to.to_vec(), [&[0], &from[..len], &vec![0; 101 - len]].concat());
    }
}
