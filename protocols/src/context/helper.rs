//! The context's one thread. It sleeps, so that a worker's poll needs neither the clock nor a
//! system call: it watches their sockets, ticks for their deadlines, finds paths (which can
//! block), reads the card's events, answers UD's pings, sends what TCP has gathered,
//! and turns a model that no worker is polling.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, Sender, SyncSender, TryRecvError, channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use bellpull_provider::internal::{Path, PathRequest, pin_this_thread};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::signal::{SigSet, SigmaskHow};

use super::{Embedded, Shared};
use crate::mailbox::{Mailbox, SOCKETS, lock};
use crate::transport::stream::{Output, Rounds};
use crate::{Error, ErrorKind, Result};

/// How often deadlines and the card's events are looked at.
const TICK: Duration = Duration::from_millis(50);
/// How long a model may stand still before the helper takes over, in milliseconds.
const MODEL_NAP: u16 = 4;
/// How long the helper keeps turning a model after its last work, for the next packet.
const MODEL_PATIENCE: Duration = Duration::from_micros(200);

struct Job {
    request: PathRequest,
    answer: SyncSender<Result<Path>>,
    mailbox: &'static Mailbox,
}

struct Signals {
    epoll: Epoll,
    bell: EventFd,
    outputs: Rounds,
}

pub(crate) struct Helper {
    signals: Arc<Signals>,
    /// Dropping the sender ends the thread.
    running: Option<(Sender<Job>, JoinHandle<()>)>,
    process: u32,
}

fn failed(doing: &str) -> impl Fn(nix::Error) -> Error {
    move |errno| Error::io(doing, &errno.into())
}

fn token(mailbox: &Mailbox) -> u64 {
    std::ptr::from_ref(mailbox).addr() as u64
}

impl Helper {
    pub(super) fn start(shared: &Arc<Shared>, cpu: Option<usize>) -> Result<Self> {
        let starting = "starting the helper thread";
        let signals = Arc::new(Signals {
            epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).map_err(failed(starting))?,
            bell: EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)
                .map_err(failed(starting))?,
            outputs: Rounds::default(),
        });
        let edge = EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0);
        signals.epoll.add(&signals.bell, edge).map_err(failed(starting))?;

        let ((jobs, queue), (report, pinned)) = (channel(), channel());
        let (shared, theirs) = (shared.clone(), signals.clone());
        // It inherits the mask, so a signal that is meant to end a program's own wait is not lost here.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK);
        let thread = std::thread::Builder::new().name("bellpull".into()).spawn(move || {
            let _ = report.send(cpu.map_or(Ok(()), pin));
            run(&shared, &theirs, &queue);
        });
        let _ = mask.and_then(|mask| mask.thread_set_mask());
        let thread = thread.map_err(|error| Error::io(starting, &error))?;
        let helper = Self { signals, running: Some((jobs, thread)), process: std::process::id() };
        pinned.recv().unwrap_or(Ok(()))?;
        Ok(helper)
    }

    /// Raises the mailbox whenever something happens in a set of sockets, until that is closed.
    pub fn watch(&self, sockets: impl AsFd, mailbox: &Mailbox) -> Result<()> {
        let flags = EpollFlags::EPOLLIN | EpollFlags::EPOLLET;
        self.signals
            .epoll
            .add(sockets, EpollEvent::new(flags, token(mailbox)))
            .map_err(failed("watching a socket"))
    }

    /// Raises the mailbox when the other end of a socket goes.
    pub fn watch_for_end(&self, socket: impl AsFd, mailbox: &Mailbox) -> Result<()> {
        let event = EpollEvent::new(EpollFlags::EPOLLRDHUP | EpollFlags::EPOLLET, token(mailbox));
        self.signals.epoll.add(socket, event).map_err(failed("watching a socket"))
    }

    /// Flushes the output every millisecond, until it has been idle for a while.
    pub fn flush_soon(&self, output: Arc<Mutex<Output>>) {
        self.signals.outputs.add(output);
        let _ = self.signals.bell.write(1);
    }

    /// Looks for a path, and raises the mailbox when the answer is there.
    pub fn resolve(
        &self,
        request: PathRequest,
        answer: SyncSender<Result<Path>>,
        mailbox: &'static Mailbox,
    ) {
        if let Some((jobs, _)) = &self.running {
            // If the thread is gone, the answer's channel closes and says so.
            let _ = jobs.send(Job { request, answer, mailbox });
            let _ = self.signals.bell.write(1);
        }
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        let running = self.running.take();
        // A forked child does not have the thread.
        if self.process != std::process::id() {
            return std::mem::forget(running);
        }
        if let Some((jobs, thread)) = running {
            drop(jobs);
            let _ = self.signals.bell.write(1);
            let _ = thread.join();
        }
    }
}

fn pin(cpu: usize) -> Result<()> {
    pin_this_thread(cpu).map_err(|errno| {
        let text = format!("pinning the helper thread to CPU {cpu}: {errno}");
        Error::new(ErrorKind::InvalidInput, text)
    })
}

fn run(shared: &Shared, signals: &Signals, jobs: &Receiver<Job>) {
    let mut events = [EpollEvent::empty(); 64];
    let (mut next_tick, mut next_look, mut nap) = (Instant::now(), Instant::now(), 0);
    loop {
        // An error is a signal's interruption.
        let count = signals.epoll.wait(&mut events, nap).unwrap_or(0);
        let Some(has_jobs) = find_paths(shared, jobs) else { return };
        let now = Instant::now();
        let is_tick = now >= next_tick;
        if is_tick {
            next_tick = now + TICK;
            shared.poll_events();
        }
        let events = &mut events[..count];
        events.sort_unstable_by_key(EpollEvent::data);
        for mailbox in lock(&shared.workers).values() {
            if events.binary_search_by_key(&token(mailbox), EpollEvent::data).is_ok() {
                mailbox.raise(SOCKETS);
            }
            if is_tick {
                mailbox.tick();
            }
        }
        let is_wanted_soon = shared.answer_pings() | signals.outputs.visit();
        // Sockets may wake us many times between two polls of a worker that is there all along.
        let may_look = count == 0 || nap == 0 || now >= next_look;
        if may_look {
            next_look = now + Duration::from_millis(MODEL_NAP.into());
        }
        nap = match &shared.embedded {
            _ if has_jobs => 0,
            Some(model) if may_look && stand_in(model) => 0,
            _ if is_wanted_soon => 1,
            Some(_) => MODEL_NAP,
            None => TICK.as_millis() as u16,
        };
    }
}

/// Does jobs for about a tick, and says whether some are left. Each may block for a second, and
/// deadlines and pings cannot wait for them all. `None` once the context is gone.
fn find_paths(shared: &Shared, jobs: &Receiver<Job>) -> Option<bool> {
    let start = Instant::now();
    while start.elapsed() < TICK {
        let job = match jobs.try_recv() {
            Ok(job) => job,
            Err(error) => return (error == TryRecvError::Empty).then_some(false),
        };
        let _ =
            job.answer.try_send(shared.device.get().and_then(|it| it.resolve_path(&job.request)));
        job.mailbox.raise(SOCKETS);
    }
    Some(true)
}

/// Turns a model that no worker attends, until one does or it runs out of work. True if it stopped
/// only to see to other things.
fn stand_in(model: &Embedded) -> bool {
    if model.attended.swap(false, Ordering::Relaxed) || !model.engine.turn() {
        return false;
    }
    let start = Instant::now();
    let mut last_work = start;
    while !model.attended.load(Ordering::Relaxed) {
        let (worked, now) = (model.engine.turn(), Instant::now());
        if worked {
            last_work = now;
        } else if now - last_work > MODEL_PATIENCE {
            break;
        }
        if now - start > TICK / 10 {
            return true;
        }
    }
    false
}
