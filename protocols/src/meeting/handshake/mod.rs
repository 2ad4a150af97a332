//! One connection's talk over TCP, from either side.

mod greetings;

use std::collections::VecDeque;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use bellpull_provider::internal::PathRequest;

use super::Parts;
use super::dial::{Dial, dial, dial_failed, failure_of};
use super::sockets::Watch;
use crate::logic::contact::{Contact, damaged};
use crate::logic::greeting::{Choice, Greeting, Hello};
use crate::protocol::{Admission, Decision, Name};
use crate::route::Transports;
use crate::transport::Towards;
use crate::transport::stream::{Door, Pipe, Shm, Tcp};
use crate::{Endpoint, Error, ErrorKind, Result};

enum Step {
    /// TCP is connecting. If it fails, there are these addresses left to try.
    Dialling(VecDeque<SocketAddr>),
    /// The other side's next message is coming.
    Reading,
    /// The caller may connect, and is waiting for an endpoint.
    Admitting(Contact),
    Resolving(Contact, PathRequest),
    /// The endpoint is to get a link that needs no card.
    Attaching(Contact),
}

pub struct Handshake {
    stream: TcpStream,
    /// Where the other side listens, if that is known; else where it called from.
    address: SocketAddr,
    pub has_news: bool,
    pub dial: Option<Dial>,
    began: Instant,
    step: Step,
    input: Vec<u8>,
    /// The latest hello and the choice that answered it, which the seals cover.
    hello: Option<Hello>,
    choice: Option<(Choice, Decision)>,
    hellos: u8,
    /// What a caller has not found unusable.
    left: Transports,
    /// For shared memory: where a caller waits for it, and what a host has left there.
    door: Option<Door>,
    shared: Option<Box<Shm>>,
    /// A host makes none until the caller has shown its right to connect.
    endpoint: Option<Endpoint>,
    side: Side,
}

#[derive(Clone, Copy)]
enum Side {
    /// With where this worker itself listens.
    Caller(Option<SocketAddr>),
    /// With the listener, and the deadline.
    Host(u32, Option<Instant>),
}

impl Handshake {
    fn new(parts: &Parts, stream: TcpStream, address: SocketAddr, step: Step, side: Side) -> Self {
        let (input, began) = (Vec::new(), parts.now);
        let (dial, hello, choice, endpoint) = Default::default();
        Self {
            stream,
            address,
            has_news: true,
            dial,
            began,
            step,
            input,
            hello,
            choice,
            hellos: 0,
            left: Transports::ALL,
            door: None,
            shared: None,
            endpoint,
            side,
        }
    }

    pub fn call(
        parts: &Parts,
        watch: &mut Watch,
        endpoint: Endpoint,
        mut addresses: VecDeque<SocketAddr>,
        own: Option<SocketAddr>,
    ) -> Result<Self> {
        let (stream, address) =
            dial(parts, watch, &mut addresses, Error::new(ErrorKind::InvalidInput, "no address"))?;
        let handshake =
            Self::new(parts, stream, address, Step::Dialling(addresses), Side::Caller(own));
        let left =
            parts.protocol.detour_of(endpoint).and_then(|it| it.left).unwrap_or(Transports::ALL);
        Ok(Self {
            left,
            endpoint: Some(endpoint),
            dial: Some(Dial::new(parts.context)),
            ..handshake
        })
    }

    pub fn host(
        parts: &Parts,
        watch: &mut Watch,
        listener: u32,
        stream: TcpStream,
        from: SocketAddr,
    ) -> Option<Self> {
        stream.set_nonblocking(true).ok()?;
        watch.add(parts, &stream).ok()?;
        Some(Self::new(parts, stream, from, Step::Reading, Side::Host(listener, parts.deadline())))
    }

    pub fn socket(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }

    pub fn age(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.began)
    }

    pub fn is_host(&self) -> bool {
        matches!(self.side, Side::Host(..))
    }

    /// Whether it is with a caller that has not shown its right to connect.
    pub fn is_unproven(&self) -> bool {
        self.is_host() && matches!(self.step, Step::Reading)
    }

    /// Goes as far as it can without waiting. False once the socket is no longer needed.
    pub fn advance(&mut self, parts: &mut Parts, watch: &mut Watch) -> bool {
        let is_over = match (self.endpoint, self.side) {
            (Some(endpoint), Side::Caller(_)) => !parts.protocol.is_calling(endpoint),
            (Some(endpoint), _) => !parts.protocol.is_greeting(endpoint),
            (_, side) => matches!(side, Side::Host(_, Some(deadline)) if parts.now >= deadline),
        };
        if is_over {
            return false;
        }
        let error = match self.steps(parts, watch) {
            Ok(()) => return false,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return true,
            Err(error) => error,
        };
        tracing::debug!(address = %self.address, %error, "set-up failed");
        if self.is_host() {
            let _ = self.send(&Greeting::Refusal(error.to_string()));
        }
        if let Some(endpoint) = self.endpoint {
            let is_named = matches!(self.step, Step::Dialling(_));
            let error = if is_named {
                error
            } else {
                error.context(format_args!("connecting to {}", self.address))
            };
            parts.protocol.abort(endpoint, error);
        }
        false
    }

    fn steps(&mut self, parts: &mut Parts, watch: &mut Watch) -> Result<()> {
        loop {
            match (&mut self.step, self.endpoint, self.side) {
                (Step::Dialling(_) | Step::Reading, ..) if !self.has_news => {
                    return Err(Error::WOULD_BLOCK);
                }
                (Step::Dialling(rest), Some(endpoint), _) => {
                    if let Some(cause) = failure_of(&self.stream) {
                        (self.stream, self.address) =
                            dial(parts, watch, rest, dial_failed(self.address, &cause))?;
                        continue;
                    }
                    self.has_news = self.stream.peer_addr().is_ok();
                    if self.has_news {
                        self.step = Step::Reading;
                        parts.protocol.name_callee(endpoint, Name::Socket(self.address));
                        self.say_hello(parts)?;
                    }
                }
                (&mut Step::Admitting(contact), _, Side::Host(listener, deadline)) => {
                    let last_cookie = self.hello.map_or(0, |hello| hello.last_cookie.get());
                    let admission = match parts.protocol.readmit(&contact, last_cookie, deadline) {
                        Some(endpoint) => Admission::Answer(endpoint),
                        None => parts.protocol.admit(
                            &contact,
                            Some(self.address),
                            listener,
                            deadline,
                        )?,
                    };
                    match admission {
                        Admission::Answer(endpoint) => self.open(parts, endpoint, contact)?,
                        Admission::Repeat => return Ok(()),
                        Admission::Wait => return Err(Error::WOULD_BLOCK),
                    }
                }
                (&mut Step::Resolving(contact, request), Some(endpoint), _) => {
                    let path = parts.path(request)?;
                    parts.protocol.connect_link(endpoint, path)?;
                    return self.conclude(parts, endpoint, &contact);
                }
                (&mut Step::Attaching(contact), Some(endpoint), _) => {
                    let pipe = self.pipe(parts, watch, endpoint)?;
                    parts.protocol.attach(endpoint, pipe, parts.context.helper.as_ref())?;
                    return self.conclude(parts, endpoint, &contact);
                }
                _ => {
                    let greeting = self.read()?;
                    self.on_greeting(parts, greeting)?;
                }
            }
        }
    }

    fn conclude(&mut self, parts: &mut Parts, endpoint: Endpoint, contact: &Contact) -> Result<()> {
        parts.protocol.agree(endpoint, contact)?;
        parts.protocol.start_trial(endpoint, parts.now);
        if self.is_host() { self.say_details(parts, endpoint) } else { Ok(()) }
    }

    /// The shared memory, or else this very connection.
    fn pipe(&mut self, parts: &Parts, watch: &Watch, endpoint: Endpoint) -> Result<Pipe> {
        if let Some(door) = self.door.take() {
            return door.admit(parts.protocol.contact(endpoint)?.cookie.get()).map(Pipe::Shm);
        }
        if let Some(shm) = self.shared.take() {
            return Ok(Pipe::Shm(*shm));
        }
        watch.remove(&self.stream);
        let tcp = self.stream.try_clone().and_then(|it| Tcp::new(it, parts.context.helper.clone()));
        tcp.map(Pipe::Tcp).map_err(|error| Error::io("keeping the TCP connection", &error))
    }

    /// The step that gives an endpoint its link.
    fn linking(parts: &mut Parts, endpoint: Endpoint, contact: Contact) -> Result<Step> {
        if !contact.check()?.needs_card() {
            return Ok(Step::Attaching(contact));
        }
        Ok(Step::Resolving(contact, parts.protocol.aim(endpoint, &contact.reach)?))
    }

    /// Makes the host's end.
    fn open(&mut self, parts: &mut Parts, endpoint: Endpoint, contact: Contact) -> Result<()> {
        self.endpoint = Some(endpoint);
        let (_, decision) = self.choice.ok_or_else(|| damaged("a greeting out of turn"))?;
        let queue = contact.reach.queue().ok();
        let towards = queue.as_ref().map_or(Towards::Anyone, Towards::Queue);
        parts.protocol.decide(endpoint, decision, parts.inbox, towards)?;
        self.step = Self::linking(parts, endpoint, contact)?;
        Ok(())
    }
}
