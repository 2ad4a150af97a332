//! The one thread of a process that reads userfaultfd's events, and the log in which it puts them.
//!
//! A thread that unmaps a watched range is stopped until the monitor has read its event, and it may
//! hold any lock, `malloc`'s among them. So the monitor takes no lock and allocates nothing. It
//! never ends either: closing the descriptor ends no watch while a forked child has a copy of it.

use std::ops::Range;
use std::os::unix::thread::JoinHandleExt;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};
use std::thread;
use std::time::Duration;

use bellpull_driver::host::only_cpu;
use bellpull_driver::kernel::watch::{Standing, Watch, maps};
use bellpull_driver::memory::page_size;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::unistd::Pid;

use crate::{Error, ErrorKind, Result};

/// How many events a cache may fall behind before it must forget everything.
const LOG: u64 = 4096;
/// How often to yield to an unmapping that is under way. After that, registering afresh is quicker.
const PATIENCE: usize = 64;
/// How many mappings are added between two counts of all that the process has.
const RECOUNT: u32 = 1024;
const EVERYTHING: Range<u64> = 0..u64::MAX;

pub struct Monitor {
    watch: Watch,
    /// True while the thread runs. It is on a page that a forked child gets as zeros, so that
    /// telling a child from its parent takes no system call.
    is_running: &'static AtomicBool,
    /// Odd from before events are read, which lets their threads go on, until they are in the log.
    turn: AtomicU64,
    log: Box<[[AtomicU64; 2]]>,
    logged: AtomicU64,
    added: AtomicU32,
    is_crowded: AtomicBool,
}

/// The outcome of a process's one attempt to start its monitor.
struct Attempt {
    process: u32,
    outcome: Result<(&'static Monitor, libc::pthread_t)>,
}

/// There is no lock here, since a forked child could inherit it held.
fn attempt() -> &'static Attempt {
    static STARTER: AtomicU32 = AtomicU32::new(0);
    static LATEST: AtomicPtr<Attempt> = AtomicPtr::new(std::ptr::null_mut());
    let process = std::process::id();
    if STARTER.swap(process, SeqCst) != process {
        let outcome = start().inspect_err(|error| tracing::info!(%error, "no registration cache"));
        LATEST.store(Box::into_raw(Box::new(Attempt { process, outcome })), SeqCst);
    }
    loop {
        // SAFETY: an attempt is never changed or freed.
        match unsafe { LATEST.load(SeqCst).as_ref() } {
            Some(attempt) if attempt.process == process => return attempt,
            _ => thread::sleep(Duration::from_micros(50)),
        }
    }
}

fn flag_that_a_fork_clears() -> std::io::Result<&'static AtomicBool> {
    let (rights, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
    // SAFETY: it makes a new mapping, and the advice is for that alone.
    let page = unsafe {
        let page = libc::mmap(std::ptr::null_mut(), page_size(), rights, kind, -1, 0);
        (page != libc::MAP_FAILED && libc::madvise(page, page_size(), libc::MADV_WIPEONFORK) == 0)
            .then_some(page)
    };
    let page = page.and_then(NonNull::new).ok_or_else(std::io::Error::last_os_error)?;
    // SAFETY: the page is zeroed, and is never unmapped or reached in another way.
    Ok(unsafe { page.cast().as_ref() })
}

fn start() -> Result<(&'static Monitor, libc::pthread_t)> {
    let failed = |error| Error::io("starting the monitor thread", &error);
    let monitor: &'static Monitor = Box::leak(Box::new(Monitor {
        watch: Watch::open()?,
        is_running: flag_that_a_fork_clears().map_err(failed)?,
        turn: 0.into(),
        log: (0..LOG).map(|_| Default::default()).collect(),
        logged: 0.into(),
        added: 0.into(),
        is_crowded: false.into(),
    }));
    // It inherits the mask. A signal handler on it could wait for a thread that waits for it.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK);
    let thread = thread::Builder::new().name("bellpull-unmap".into()).spawn(|| monitor.run());
    let _ = mask.and_then(|mask| mask.thread_set_mask());
    let thread = thread.map_err(failed)?;
    // Starting a thread allocates, so nothing may be watched until that is over.
    while !monitor.is_running.load(SeqCst) && !thread.is_finished() {
        thread::sleep(Duration::from_micros(50));
    }
    // The caller may be a worker that is pinned to a processor, and never leaves it.
    if let Ok(of_first_thread) = sched_getaffinity(Pid::this()) {
        let _ = set_affinity(thread.as_pthread_t(), &of_first_thread);
    }
    Ok((monitor, thread.into_pthread_t()))
}

fn set_affinity(thread: libc::pthread_t, set: &CpuSet) -> nix::Result<()> {
    // SAFETY: the thread is never joined or detached, and a `CpuSet` is a `cpu_set_t`.
    let errno = unsafe {
        libc::pthread_setaffinity_np(thread, size_of::<CpuSet>(), std::ptr::from_ref(set).cast())
    };
    if errno == 0 { Ok(()) } else { Err(nix::Error::from_raw(errno)) }
}

/// Starts this process's monitor, if the host allows one, and pins it.
pub fn pin(cpu: usize) -> Result<()> {
    let Ok((_, thread)) = attempt().outcome else { return Ok(()) };
    only_cpu(cpu).and_then(|set| set_affinity(thread, &set)).map_err(|errno| {
        let text = format!("pinning the monitor thread to CPU {cpu}: {errno}");
        Error::new(ErrorKind::InvalidInput, text)
    })
}

impl Monitor {
    /// This process's monitor, which is started if need be.
    pub fn get() -> Result<&'static Self> {
        attempt().outcome.clone().map(|(monitor, _)| monitor)
    }

    fn run(&self) {
        self.is_running.store(true, SeqCst);
        while self.watch.wait() {
            self.turn.fetch_add(1, SeqCst);
            self.watch.read(|range| {
                let count = self.logged.load(Relaxed);
                let [start, end] = &self.log[(count % LOG) as usize];
                start.store(range.start, SeqCst);
                end.store(range.end, SeqCst);
                self.logged.store(count + 1, SeqCst);
            });
            self.turn.fetch_add(1, SeqCst);
        }
        self.is_running.store(false, SeqCst);
    }

    /// False in a forked child.
    pub fn is_running(&self) -> bool {
        self.is_running.load(Relaxed)
    }

    /// Has every later change to `pages` logged, and says whether they lie in one mapping. `None`
    /// if they could change without an event.
    ///
    /// It watches their whole mappings. Watching a part would split one, and `mremap` refuses a
    /// range that has been split.
    pub fn add(&self, pages: &Range<u64>) -> Option<bool> {
        if self.watch.standing(pages) == Standing::Watched {
            // This changes nothing, but fails if the watch is the application's own.
            return self.watch.add(pages).ok().map(|()| true);
        }
        // A mapping that is watched does not merge with a new neighbour, so a heap that grows
        // leaves many behind it, and at the kernel's limit `malloc` would fail.
        if self.added.fetch_add(1, Relaxed) % RECOUNT == RECOUNT - 1 {
            self.is_crowded.store(maps::are_many(), Relaxed);
        }
        if self.is_crowded.load(Relaxed) {
            return None;
        }
        let mappings = maps::anonymous_around(pages)?;
        let whole = mappings.first()?.start..mappings.last()?.end;
        self.watch.add(&whole).ok().map(|()| mappings.len() == 1)
    }

    /// If it says `Watched`, every change that has been made so far is in the log. That is one
    /// system call, unless an unmapping is under way.
    pub fn settle(&self, pages: &Range<u64>) -> Standing {
        let pause = || thread::yield_now();
        for _ in 0..PATIENCE {
            match self.watch.standing(pages) {
                Standing::Changing => pause(),
                Standing::Unwatched => return Standing::Unwatched,
                Standing::Watched => {
                    let turn = self.turn.load(SeqCst);
                    let is_over = || turn.is_multiple_of(2) || self.turn.load(SeqCst) != turn;
                    if (0..PATIENCE).any(|_| is_over() || (pause(), false).1) {
                        return Standing::Watched;
                    }
                    break;
                }
            }
        }
        Standing::Changing
    }

    /// How many events there have been.
    fn logged(&self) -> u64 {
        self.logged.load(SeqCst)
    }

    /// Gives `changed` the range of each event after the first `seen`, and counts those too.
    pub fn catch_up(&self, seen: &mut u64, mut changed: impl FnMut(Range<u64>)) {
        let logged = self.logged();
        for count in std::mem::replace(seen, logged)..logged {
            let [start, end] =
                self.log[(count % LOG) as usize].each_ref().map(|it| it.load(SeqCst));
            // The monitor may have come round to this place, even while it was being read.
            if self.logged() - count >= LOG {
                return changed(EVERYTHING);
            }
            changed(start..end);
        }
    }
}
