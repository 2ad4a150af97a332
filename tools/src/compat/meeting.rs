//! `--listen` and `--connect`.
//!
//! The caller keeps one connection for the whole run, and sends the report over it at the end.
//! Each of its workers makes another, which the listener gives to a helper process of its own.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufReader};
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::end::Answer;
use super::lines::{self, Heard, Inbox, Word};
use super::report::Report;
use super::subject::Target;
use super::worker::GRACE;
use crate::child::Child;
use crate::outcome::{Failure, Result, note};

/// The version of what the two sides say to each other.
const VERSION: u32 = 1;
/// How long a listener waits for its caller, and for a word from it.
pub const SILENCE: Duration = Duration::from_secs(15 * 60);
/// How long a caller tries to reach its listener.
const DIAL: Duration = Duration::from_secs(10);
const GREETING: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(5);
/// The longest that a listener's card may take to open.
const OPENING: Duration = Duration::from_secs(60);

/// The first line on every connection.
#[derive(Deserialize, Serialize)]
struct Hello {
    bellpull_compat: u32,
    /// None from a caller, and the listener's token from its workers.
    token: Option<u64>,
}

#[derive(Deserialize, Serialize)]
enum Progress {
    Beat,
    Finished(Box<Report>),
}

/// What a worker needs to join the run.
#[derive(Clone, Deserialize, Serialize)]
pub struct Ticket {
    address: SocketAddr,
    token: u64,
}

impl Ticket {
    pub fn redeem(&self) -> io::Result<TcpStream> {
        greet(self.address, Some(self.token))
    }
}

fn greet(address: SocketAddr, token: Option<u64>) -> io::Result<TcpStream> {
    let mut stream = TcpStream::connect_timeout(&address, DIAL)?;
    stream.set_nodelay(true)?;
    stream.set_write_timeout(Some(DIAL))?;
    lines::send(&mut stream, &Hello { bellpull_compat: VERSION, token })?;
    Ok(stream)
}

/// It reads no further than the line, since the rest may be a helper's.
fn hear_hello(stream: &TcpStream, most: Duration) -> io::Result<Option<Hello>> {
    const LONGEST: u64 = 200;
    stream.set_read_timeout(Some(most))?;
    let hello = lines::read(&mut BufReader::with_capacity(1, io::Read::take(stream, LONGEST)));
    stream.set_read_timeout(None).and(hello)
}

fn resolve(address: &str) -> Result<Vec<SocketAddr>> {
    let bad = |error| Failure::usage(format_args!("\"{address}\" is not HOST:PORT: {error}"));
    Ok(address.to_socket_addrs().map_err(bad)?.collect())
}

/// The caller's side.
pub struct Call {
    stream: TcpStream,
    ticket: Ticket,
}

impl Call {
    pub fn dial(name: &str) -> Result<Self> {
        let (addresses, deadline) = (resolve(name)?, Instant::now() + DIAL);
        let mut last = io::Error::from(io::ErrorKind::AddrNotAvailable);
        // The listener may be starting just now.
        for &address in addresses.iter().cycle().take_while(|_| Instant::now() < deadline) {
            match greet(address, None) {
                Ok(stream) => return Self::begin(stream, address),
                Err(error) => last = error,
            }
            std::thread::sleep(20 * TICK);
        }
        Err(Failure::run(format_args!("no `bellpull compat --listen` answered at {name}: {last}")))
    }

    fn begin(stream: TcpStream, address: SocketAddr) -> Result<Self> {
        let problem = match hear_hello(&stream, DIAL) {
            Ok(Some(Hello { bellpull_compat: VERSION, token: Some(token) })) => {
                return Ok(Self { stream, ticket: Ticket { address, token } });
            }
            Ok(Some(Hello { bellpull_compat: VERSION, .. })) => "is busy with another run".into(),
            Ok(Some(Hello { bellpull_compat: theirs, .. })) => {
                format!("speaks version {theirs} of compat, and this bellpull version {VERSION}")
            }
            _ => "is not `bellpull compat --listen`".into(),
        };
        Err(Failure::run(format_args!("the peer at {address} {problem}")))
    }

    pub fn ticket(&self) -> Ticket {
        self.ticket.clone()
    }

    pub fn beat(&mut self) -> Result<()> {
        lines::send(&mut self.stream, &Progress::Beat)
            .map_err(|error| Failure::run(format_args!("the listener went away: {error}")))
    }

    /// The caller has its report, whether or not the listener gets it.
    pub fn finish(mut self, report: &Report) {
        let _ = lines::send(&mut self.stream, &Progress::Finished(Box::new(report.clone())));
    }
}

struct Listener {
    target: Target,
    token: u64,
    caller: Option<Inbox<Progress>>,
    helper: Option<Child>,
}

/// Serves one run, and gives its report.
pub fn listen(address: &str, target: Target) -> Result<Report> {
    let failed = |error| Failure::run(format_args!("listening at {address}: {error}"));
    let socket = TcpListener::bind(&*resolve(address)?).map_err(failed)?;
    socket.set_nonblocking(true).map_err(failed)?;
    let token = RandomState::new().hash_one(());
    let mut listener = Listener { target, token, caller: None, helper: None };
    listener.try_card()?;
    note(format_args!("listening at {}", socket.local_addr().map_err(failed)?));
    let mut last_heard = Instant::now();
    while last_heard.elapsed() < SILENCE {
        // What goes wrong with one connection shows at its other end.
        let _ = socket.accept().and_then(|(stream, _)| listener.admit(stream));
        match listener.caller.as_ref().map(|caller| caller.wait(TICK)) {
            None => std::thread::sleep(TICK),
            Some(Heard::Nothing) => {}
            Some(Heard::Message(Progress::Beat)) => last_heard = Instant::now(),
            Some(Heard::Message(Progress::Finished(report))) => {
                listener.retire();
                return Ok(*report);
            }
            Some(Heard::End) => {
                return Err(Failure::run("the caller went away before its run ended"));
            }
        }
    }
    Err(Failure::run(format_args!("no word from a caller for {} minutes", SILENCE.as_secs() / 60)))
}

impl Listener {
    fn spawn(&mut self, input: Stdio, output: Stdio) -> io::Result<&mut Child> {
        self.retire();
        let target = serde_json::to_string(&self.target)?;
        self.target.nth += 1;
        Ok(self.helper.insert(Child::spawn(&["compat", "helper", &target], input, output)?))
    }

    /// A card that will not open is reported now, and not when a caller comes.
    fn try_card(&mut self) -> Result<()> {
        let helper = self.spawn(Stdio::null(), Stdio::piped()).map_err(Failure::run)?;
        let words = helper.0.stdout.take().map(Inbox::<Word<Answer>>::new);
        let (mut step, mut opened) = (String::from("starting"), None);
        while let Some(Heard::Message(word)) = words.as_ref().map(|words| words.wait(OPENING)) {
            match word {
                Word::Step(next) => step = next,
                Word::Reply(reply) => opened = Some(reply),
            }
        }
        match opened {
            Some(reply) => reply.map(drop).map_err(Failure::from),
            None => Err(Failure::run(format_args!("opening the card stopped at {step}"))),
        }
    }

    fn admit(&mut self, mut stream: TcpStream) -> io::Result<()> {
        stream.set_nonblocking(false)?;
        stream.set_nodelay(true)?;
        let Some(hello) = hear_hello(&stream, GREETING)? else { return Ok(()) };
        let is_ours = hello.bellpull_compat == VERSION;
        if is_ours && hello.token == Some(self.token) {
            let output = OwnedFd::from(stream.try_clone()?);
            return self.spawn(OwnedFd::from(stream).into(), output.into()).map(drop);
        }
        let is_welcome = is_ours && hello.token.is_none() && self.caller.is_none();
        let token = is_welcome.then_some(self.token);
        lines::send(&mut stream, &Hello { bellpull_compat: VERSION, token })?;
        if is_welcome {
            note(format_args!("checking with {}", stream.peer_addr()?));
            self.caller = Some(Inbox::new(stream));
        }
        Ok(())
    }

    /// Its worker has gone, so it ends by itself unless it hangs.
    fn retire(&mut self) {
        if let Some(mut helper) = self.helper.take() {
            helper.wait(GRACE);
        }
    }
}
