//! What this process holds, and forking it.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// How many descriptors this process has open.
pub fn open_descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}

/// Fails unless `check` gives true in a forked child. For a process that runs one test at a time.
#[track_caller]
pub fn in_a_child(check: impl FnOnce() -> bool) {
    // SAFETY: the harness's thread only waits for this one, and holds no lock meanwhile.
    let child = unsafe { libc::fork() };
    if child == 0 {
        // A panic would end the child's only thread, and with that the child, with status 0.
        let holds = catch_unwind(AssertUnwindSafe(check)).unwrap_or(false);
        // SAFETY: the child ends here, without running its parent's destructors.
        unsafe { libc::_exit(i32::from(!holds)) };
    }
    let mut status = -1;
    // SAFETY: the pointer is to a live integer.
    assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
    assert_eq!(status, 0, "the check failed in the child");
}
