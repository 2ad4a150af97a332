//! The processes of one run. They agree on addresses, steps and results over sockets of their own,
//! so that no fault of the fabric can hide a failure.

mod launcher;
mod line;
mod meeting;

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr};
use std::process::Stdio;
use std::time::{Duration, Instant};

use launcher::Place;
pub use launcher::{ALONE, MAX_PROCESSES};
use line::{Line, Word};
use meeting::Point;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::args::{Args, Test};
use super::other_side::Process;
use crate::outcome::{Failure, Result};

const MAX_WORD: usize = 64 << 20;
/// What a process may take, beyond the time-out, to open its card or to come to a step.
const SLACK: Duration = Duration::from_secs(120);

pub struct Job {
    pub index: usize,
    pub count: usize,
    /// The first process has a line to each of the others, and they have one to it.
    lines: Vec<Line>,
    /// After the lines, whose closing ends them.
    children: Vec<Process>,
    /// How long the others may take to come to a step, beyond [`SLACK`].
    pub patience: Duration,
    /// None in a process that a user started.
    launched: Option<Place>,
}

impl Job {
    /// The job that the launcher or the options ask for, if any. It has yet to [`meet`](Self::meet).
    pub fn new(args: &Args) -> Result<Option<Self>> {
        let is_by_hand = args.listen.is_some() || args.connect.is_some();
        let launched = match is_by_hand {
            true => None,
            false => launcher::place(|name| std::env::var(name).ok())?,
        };
        let (index, count) = match &launched {
            Some(place) => (place.index, place.count),
            None if args.meet.is_some() => {
                return Err(Failure::usage(
                    "--meet is for several processes that mpirun or srun has started",
                ));
            }
            None if args.test == Test::AllToAll => (0, args.processes.unwrap_or(1)),
            None => return Ok(None),
        };
        let (lines, children) = (Vec::new(), Vec::new());
        Ok(Some(Self { index, count, lines, children, patience: args.timeout, launched }))
    }

    /// Starts the other processes unless a launcher has, and joins them all.
    pub fn meet(&mut self, args: &Args) -> Result<()> {
        if let Some(asked) = args.processes.filter(|&asked| asked != self.count) {
            return Err(Failure::usage(format_args!(
                "--processes is {asked}, and the launcher has started {}",
                self.count
            )));
        }
        if self.count == 1 {
            return Ok(());
        }
        let own = super::random_text();
        let point = match (&args.meet, &self.launched) {
            (Some(address), _) => Point::Tcp(super::resolve(address)?),
            (None, Some(Place { spans_hosts: true, .. })) => {
                return Err(Failure::usage(
                    "the job spans several hosts: give --meet HOST:PORT, a free port on the host \
                     of its first process",
                ));
            }
            (None, Some(place)) => Point::on_this_host(&place.job),
            (None, None) => Point::on_this_host(&own),
        };
        let terms = format!("{}, {} processes", args.terms(), self.count);
        if self.index > 0 {
            let hello = Word::Hello { index: self.index, terms };
            self.lines.push(point.call(&hello, args.timeout)?);
            return Ok(());
        }
        let listener = point.listen(self.count)?;
        for index in (1..self.count).filter(|_| self.launched.is_none()) {
            let mut command = Process::command()?;
            command.args(std::env::args_os().skip(1)).env(launcher::OWN_JOB, &own);
            command.env(launcher::OWN_INDEX, index.to_string());
            command.env(launcher::OWN_COUNT, self.count.to_string());
            self.children.push(Process::start(command.stdout(Stdio::null()))?);
        }
        let watch = || {
            let mut children = (1..).zip(&mut self.children);
            children.try_for_each(|(index, child)| match child.failed() {
                Some(status) => Err(Failure::run(format_args!("process {index}: {status}"))),
                None => Ok(()),
            })
        };
        self.lines = point.gather(&listener, (self.count, &terms), args.timeout, watch)?;
        Ok(())
    }

    /// The address at which the other processes reach this host.
    pub fn address(&self) -> IpAddr {
        let own = self.lines.iter().filter_map(|line| line.socket.local_addr().ok()?.as_socket());
        let best = own.map(|own| own.ip().to_canonical()).min_by_key(IpAddr::is_loopback);
        best.unwrap_or(Ipv4Addr::LOCALHOST.into())
    }

    /// The process at the other end of a line.
    fn peer(&self, at: usize) -> usize {
        if self.index == 0 { at + 1 } else { 0 }
    }

    /// Fails if another process has failed or gone.
    pub fn check(&mut self) -> Result<()> {
        for at in 0..self.lines.len() {
            let (peer, line) = (self.peer(at), &mut self.lines[at]);
            let listened = line.listen(MAX_WORD);
            if let Some(Word::Failure { text, is_usage }) = line.heard.back() {
                let text = if peer == 0 { text.clone() } else { format!("process {peer}: {text}") };
                return Err(Failure { text, is_usage: *is_usage });
            }
            // A process that has said its last word may go.
            listened.or_else(|error| match error.kind() {
                _ if peer == 0 && !line.heard.is_empty() => Ok(()),
                ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => {
                    Err(Failure::run(format_args!("process {peer} has ended before the run")))
                }
                _ => Err(Failure::run(format_args!("hearing from process {peer}: {error}"))),
            })?;
        }
        Ok(())
    }

    fn say(&mut self, value: &impl Serialize) -> Result<()> {
        let word = Word::Value(serde_json::to_value(value).map_err(Failure::run)?);
        for at in 0..self.lines.len() {
            if let Err(error) = self.lines[at].say(&word) {
                self.check()?;
                return Err(Failure::run(format_args!(
                    "telling process {}: {error}",
                    self.peer(at)
                )));
            }
        }
        Ok(())
    }

    /// The next value from each line.
    fn hear<T: DeserializeOwned>(&mut self, mut meanwhile: impl FnMut()) -> Result<Vec<T>> {
        let (start, patience) = (Instant::now(), self.patience + SLACK);
        loop {
            self.check()?;
            let Some(at) = self.lines.iter().position(|line| line.heard.is_empty()) else { break };
            if start.elapsed() > patience {
                let (peer, seconds) = (self.peer(at), patience.as_secs());
                return Err(Failure::run(format_args!(
                    "process {peer} was silent for {seconds} s"
                )));
            }
            meanwhile();
        }
        let values = self.lines.iter_mut().map(|line| match line.heard.pop_front() {
            Some(Word::Value(value)) => serde_json::from_value(value).ok(),
            _ => None,
        });
        values.collect::<Option<_>>().ok_or_else(|| Failure::run("a process is out of step"))
    }

    /// A step that all processes take together. The first combines their values, which are in
    /// their order, and each gets the result. `meanwhile` is called while it waits.
    pub fn agree<T, R>(
        &mut self,
        value: T,
        combine: impl FnOnce(Vec<T>) -> R,
        meanwhile: impl FnMut(),
    ) -> Result<R>
    where
        T: Serialize + DeserializeOwned,
        R: Serialize + DeserializeOwned,
    {
        if self.index > 0 {
            self.say(&value)?;
            return Ok(self.hear(meanwhile)?.remove(0));
        }
        let result = combine(std::iter::once(value).chain(self.hear(meanwhile)?).collect());
        self.say(&result).map(|()| result)
    }

    /// Tells the others of a failure, and says whether any has been told.
    pub fn abort(&mut self, failure: &Failure) -> bool {
        let word = Word::from(failure);
        self.lines.iter_mut().for_each(|line| _ = line.say(&word));
        !self.lines.is_empty()
    }
}
