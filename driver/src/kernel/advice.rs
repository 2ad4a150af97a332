//! Turns an errno into what the user can do about it.

use std::fmt::Display;
use std::io;

use crate::card::Doorbell;
use crate::error::{Code, Error, ErrorKind};
use crate::memory::page_size;

/// A uverbs call failed. The kernel folds the firmware's status into the errno.
pub(super) fn refused(doing: impl Display, error: &io::Error) -> Error {
    let Some(errno) = error.raw_os_error() else { return Error::io(doing, error) };
    let (kind, advice) = match errno {
        libc::ENOMEM | libc::EAGAIN => (ErrorKind::Exhausted, KERNEL_LOG),
        libc::ETIMEDOUT => (ErrorKind::TimedOut, KERNEL_LOG),
        libc::EIO => (ErrorKind::Device, "The card has failed or was removed: see `dmesg`"),
        libc::EBUSY => (ErrorKind::Refused, "Something still depends on it"),
        libc::EOPNOTSUPP | libc::EPROTONOSUPPORT | libc::ENOTTY => {
            (ErrorKind::Unsupported, "This kernel or this firmware does not have it")
        }
        _ => (ErrorKind::Refused, KERNEL_LOG),
    };
    with_advice(kind, doing, error, advice)
}

const KERNEL_LOG: &str = "If the firmware refused, `dmesg` has its status and syndrome";

fn with_advice(kind: ErrorKind, doing: impl Display, error: &io::Error, to: impl Display) -> Error {
    let code = Code::Os(error.raw_os_error().unwrap_or(0));
    Error::with_code(kind, code, format!("{doing}: {error}")).hint(to)
}

/// The device's node would not open.
pub(super) fn node_refused(node: &str, error: &io::Error) -> Error {
    Error::io(format_args!("opening {node}"), error).hint(match error.raw_os_error() {
        Some(libc::EACCES) => {
            "This user needs read and write access to it: install rdma-core, whose udev rules \
             give that to everyone, or change its mode"
        }
        Some(libc::ENOENT | libc::EPERM) => {
            "In a container, pass the node in (`--device /dev/infiniband`), and give the \
             container's network namespace the device if `rdma system` says exclusive"
        }
        _ => "See `dmesg`",
    })
}

/// A call that pins `bytes` of memory failed.
pub(super) fn pinning_refused(doing: impl Display, bytes: usize, error: &io::Error) -> Error {
    match error.raw_os_error() {
        // A limit of zero gives EPERM.
        Some(libc::ENOMEM | libc::EPERM) => {
            match locked_limit().and_then(|limit| over_limit(limit, pinned(), bytes)) {
                Some(advice) => with_advice(ErrorKind::Exhausted, doing, error, advice),
                None => refused(doing, error),
            }
        }
        Some(libc::EFAULT) => {
            let advice = "The memory must be mapped host memory, and writable if the card writes";
            with_advice(ErrorKind::InvalidInput, doing, error, advice)
        }
        _ => refused(doing, error),
    }
}

fn over_limit(limit: u64, pinned: u64, bytes: usize) -> Option<String> {
    let page = page_size() as u64;
    let needed = (bytes as u64).div_ceil(page).saturating_mul(page);
    // A range that starts inside a page takes one more.
    (pinned.saturating_add(needed).saturating_add(page) > limit).then(|| {
        format!(
            "The locked-memory limit is {limit} bytes, {pinned} are in use and this needs \
             {needed} more. Raise it with `ulimit -l unlimited` (`memlock` in \
             /etc/security/limits.conf, `LimitMEMLOCK=infinity` under systemd, `--ulimit \
             memlock=-1` in Docker)"
        )
    })
}

/// This process's locked-memory limit in bytes, unless it has none.
pub fn locked_limit() -> Option<u64> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointer is to a live rlimit.
    let known = unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) } == 0;
    (known && limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur)
}

/// The bytes that the kernel already counts against the limit.
fn pinned() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix("VmPin:"));
    line.and_then(|line| line.split_whitespace().next()?.parse::<u64>().ok()).unwrap_or(0) * 1024
}

/// No doorbell page of this kind could be had.
pub(super) fn doorbell_refused(doorbell: Doorbell, error: &io::Error) -> Error {
    let doing = match doorbell {
        Doorbell::BlueFlame => "allocating a BlueFlame doorbell page",
        Doorbell::NonCached => "allocating a non-cached doorbell page",
    };
    match error.raw_os_error() {
        Some(libc::EOPNOTSUPP | libc::EPERM) if doorbell == Doorbell::BlueFlame => {
            let advice = "The kernel found no write combining on this host";
            with_advice(ErrorKind::Unsupported, doing, error, advice)
        }
        Some(libc::ENOMEM | libc::EAGAIN) => {
            let advice = "The card's doorbell pages (UARs) are used up, not the host's memory: \
                          run fewer workers, or raise PF_LOG_BAR_SIZE (VF_LOG_BAR_SIZE for a \
                          virtual function) with mlxconfig";
            with_advice(ErrorKind::Exhausted, doing, error, advice)
        }
        _ => refused(doing, error),
    }
}

/// The kernel found no way to a peer.
pub(super) fn path_refused(doing: impl Display, error: &io::Error) -> Error {
    match error.raw_os_error() {
        Some(libc::ETIMEDOUT | libc::ENETUNREACH | libc::EHOSTUNREACH | libc::EADDRNOTAVAIL) => {
            let advice = "Check that `ping` reaches the peer from this port's interface";
            with_advice(ErrorKind::Unreachable, doing, error, advice)
        }
        Some(libc::ENODATA | libc::ENODEV) => {
            let advice = "The port no longer has that address";
            with_advice(ErrorKind::Unreachable, doing, error, advice)
        }
        _ => refused(doing, error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_is_blamed_only_when_it_would_be_passed() {
        assert_eq!(over_limit(8 << 20, 1 << 20, 1 << 20), None);
        let advice = over_limit(65536, 0, 1 << 20).unwrap();
        assert!(advice.contains("is 65536 bytes") && advice.contains("needs 1048576"), "{advice}");
        assert!(over_limit(1 << 40, 1, usize::MAX).is_some());
    }
}
