//! The two shapes of a VFIO ioctl. Each gives the number that the kernel returned.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use zerocopy::{FromBytes, IntoBytes};

/// The `argsz` with which an argument of this type starts.
pub fn argsz<T>() -> u32 {
    size_of::<T>() as u32
}

fn checked(status: libc::c_int) -> io::Result<libc::c_int> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(status) }
}

/// `request` must take a number, or nothing.
pub fn with_number(file: &File, request: u32, number: u32) -> io::Result<libc::c_int> {
    let number = libc::c_ulong::from(number);
    // SAFETY: the kernel touches no memory of ours.
    checked(unsafe { libc::ioctl(file.as_raw_fd(), request as libc::Ioctl, number) })
}

/// `request` must take a pointer to such an argument, whose `argsz` is no more than its size.
pub fn with_argument<T: FromBytes + IntoBytes + ?Sized>(
    file: &File,
    request: u32,
    argument: &mut T,
) -> io::Result<libc::c_int> {
    let argument = argument.as_mut_bytes().as_mut_ptr();
    // SAFETY: the kernel reads and writes only the argument, for which any bytes are valid.
    checked(unsafe { libc::ioctl(file.as_raw_fd(), request as libc::Ioctl, argument) })
}
