//! The two processors that every cell runs on: how far apart they are, and who else uses them.
//!
//! The host of a virtual machine moves them within seconds, so that they share a cache or do not,
//! and a message's time in shared memory triples with no change of ours.

use std::fmt::{self, Display};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::unistd::Pid;

use crate::perf::args::{self, Cpus};

/// The median batch counts, so that one in which a side lost its processor does not.
const BATCHES: u32 = 65;
const TRIPS: u32 = 64;
const PATIENCE: Duration = Duration::from_millis(100);
/// `/proc/stat` counts in these on x86-64 and aarch64.
const TICK: f64 = 0.01;

#[derive(Clone, Copy)]
pub struct Cores([usize; 2]);

fn allowed() -> Vec<usize> {
    let set = sched_getaffinity(Pid::from_raw(0)).unwrap_or_default();
    (0..CpuSet::count()).filter(|&cpu| set.is_set(cpu) == Ok(true)).collect()
}

impl Cores {
    pub fn named(text: &str) -> Result<Self, String> {
        let Ok(Cpus { ours, theirs: Some(theirs) }) = args::cpus(text) else {
            return Err("write two processor numbers, as in [0, 1]".into());
        };
        match [ours, theirs].into_iter().find(|cpu| !allowed().contains(cpu)) {
            Some(cpu) => Err(format!("this process cannot run on processor {cpu}")),
            None if ours == theirs => Err("each side needs a processor of its own".into()),
            None => Ok(Self([ours, theirs])),
        }
    }

    /// The first two that this process may use, and not two threads of a core if there is a choice.
    pub fn first() -> Option<Self> {
        let core = |cpu: usize| {
            let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
            std::fs::read(path).ok()
        };
        let allowed = allowed();
        let (&first, others) = allowed.split_first()?;
        let second = others.iter().find(|&&cpu| core(cpu) != core(first)).or(others.first())?;
        Some(Self([first, *second]))
    }

    /// The nanoseconds that a cache line takes there and back. None if they are too busy to tell.
    pub fn trip(self) -> Option<u32> {
        #[repr(align(128))]
        struct Line(AtomicU32);
        let (line, deadline) = (&Line(AtomicU32::new(0)), Instant::now() + PATIENCE);
        let play = |side: u32| {
            let mut set = CpuSet::new();
            set.set(self.0[side as usize]).ok()?;
            sched_setaffinity(Pid::from_raw(0), &set).ok()?;
            let batch = |batch: u32| {
                let start = Instant::now();
                for turn in (batch * TRIPS..(batch + 1) * TRIPS).map(|trip| 2 * trip + side) {
                    while !(0..1 << 16).any(|_| line.0.load(Acquire) == turn) {
                        deadline.checked_duration_since(Instant::now())?;
                    }
                    line.0.store(turn + 1, Release);
                }
                Some((start.elapsed() / TRIPS).as_nanos() as u32)
            };
            (0..BATCHES).map(batch).collect::<Option<Vec<_>>>()
        };
        let mut times = std::thread::scope(|scope| {
            scope.spawn(|| play(1));
            scope.spawn(|| play(0)).join().ok()?
        })?;
        times.sort_unstable();
        Some(times[times.len() / 2])
    }

    /// Does `work` with children, and gives the percent of the two that others had meanwhile.
    pub fn watch<T>(self, work: impl FnOnce() -> T) -> (T, u8) {
        let (start, before) = (Instant::now(), self.seconds_of_others());
        let result = work();
        let taken = before.zip(self.seconds_of_others()).map_or(0.0, |(then, now)| now - then);
        // Each processor's count can be a tick off.
        let share = (taken - 2.0 * TICK) / (2.0 * start.elapsed().as_secs_f64());
        (result, (100.0 * share).clamp(0.0, 100.0) as u8)
    }

    /// What the two have spent on tasks, or lost to a hypervisor, less what our children took.
    fn seconds_of_others(self) -> Option<f64> {
        let stat = std::fs::read_to_string("/proc/stat").ok()?;
        let ticks = |cpu: &usize| {
            let line = stat.lines().find_map(|line| line.strip_prefix(&format!("cpu{cpu} ")))?;
            let fields: Vec<u64> = line.split(' ').filter_map(|it| it.parse().ok()).collect();
            let [user, nice, system, _, _, _, _, steal, ..] = fields[..] else { return None };
            Some(user + nice + system + steal)
        };
        let children = getrusage(UsageWho::RUSAGE_CHILDREN).ok()?;
        let ours = (children.user_time() + children.system_time()).num_microseconds() as f64 / 1e6;
        Some(self.0.iter().map(ticks).sum::<Option<u64>>()? as f64 * TICK - ours)
    }
}

impl Display for Cores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{}", self.0[0], self.0[1])
    }
}

#[test]
fn work_that_is_no_childs_counts_as_another_programs() {
    let Some(cores) = Cores::first() else { return };
    // The threads that time a trip spin on the two, so they stand in for the other program.
    let spin = || {
        let start = Instant::now();
        std::iter::from_fn(|| (start.elapsed().as_millis() < 500).then(|| cores.trip())).count()
    };
    assert!(cores.watch(spin).1 > 10);
}
