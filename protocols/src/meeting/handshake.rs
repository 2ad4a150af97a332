//! One connection's talk over TCP, from either side.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::mpsc::{Receiver, TryRecvError, sync_channel};
use std::time::Instant;

use bellpull_provider::QpAddress;
use bellpull_provider::internal::Path;
use socket2::{Domain, Socket, Type};

use super::Parts;
use crate::logic::greeting::{Greeting, Terms};
use crate::transport::rc::Towards;
use crate::{Endpoint, Error, ErrorKind, Result};

enum Step {
    /// TCP is connecting. If it fails, there are these addresses left to try.
    Dialling(VecDeque<SocketAddr>),
    /// The other side's greeting is coming.
    Reading(Vec<u8>),
    /// The path is being looked for. A host sends its greeting once its end is connected.
    Resolving { remote: QpAddress, answer: Receiver<Result<Path>>, reply: Option<Greeting> },
}

pub struct Handshake {
    stream: TcpStream,
    address: SocketAddr,
    step: Step,
    /// A host makes none until the caller has shown itself to be bellpull.
    endpoint: Option<Endpoint>,
    /// The listener, on the host's side.
    listener: Option<u64>,
    /// The host's, until there is an endpoint to have one.
    deadline: Option<Instant>,
}

/// Starts to connect to the first address that does not fail at once.
fn dial(
    parts: &Parts,
    addresses: &mut VecDeque<SocketAddr>,
    mut failure: Error,
) -> Result<(TcpStream, SocketAddr)> {
    while let Some(address) = addresses.pop_front() {
        let start = || {
            let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
            socket.set_nonblocking(true)?;
            match socket.connect(&address.into()) {
                Err(error) if error.raw_os_error() != Some(nix::libc::EINPROGRESS) => Err(error),
                _ => Ok(TcpStream::from(socket)),
            }
        };
        match start() {
            Ok(stream) => return parts.watch(&stream).map(|()| (stream, address)),
            Err(error) => failure = dial_failed(address, &error),
        }
    }
    Err(failure)
}

fn dial_failed(address: SocketAddr, cause: &io::Error) -> Error {
    let error = Error::io(format_args!("connecting to {address}"), cause);
    if cause.kind() == io::ErrorKind::ConnectionRefused {
        error.hint("Nothing listens there")
    } else {
        error
    }
}

impl Handshake {
    pub fn call(
        parts: &Parts,
        endpoint: Endpoint,
        mut addresses: VecDeque<SocketAddr>,
    ) -> Result<Self> {
        let (stream, address) =
            dial(parts, &mut addresses, Error::new(ErrorKind::InvalidInput, "no address"))?;
        Ok(Self {
            stream,
            address,
            step: Step::Dialling(addresses),
            endpoint: Some(endpoint),
            listener: None,
            deadline: None,
        })
    }

    pub fn host(
        parts: &Parts,
        listener: u64,
        stream: TcpStream,
        address: SocketAddr,
        now: Instant,
    ) -> Option<Self> {
        stream.set_nonblocking(true).ok()?;
        parts.watch(&stream).ok()?;
        let (step, deadline) = (Step::Reading(Vec::new()), parts.deadline(now));
        Some(Self { stream, address, step, endpoint: None, listener: Some(listener), deadline })
    }

    pub fn is_host(&self) -> bool {
        self.listener.is_some()
    }

    /// Goes as far as it can without waiting. False once the socket is no longer needed.
    pub fn advance(&mut self, parts: &mut Parts, now: Instant) -> bool {
        let is_over = match self.endpoint {
            Some(endpoint) => !parts.protocol.is_greeting(endpoint),
            None => self.deadline.is_some_and(|deadline| now >= deadline),
        };
        if is_over {
            return false;
        }
        let error = match self.steps(parts) {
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

    fn steps(&mut self, parts: &mut Parts) -> Result<()> {
        loop {
            match &mut self.step {
                Step::Dialling(rest) => {
                    if let Some(cause) = self.stream.take_error().unwrap_or_else(Some) {
                        (self.stream, self.address) =
                            dial(parts, rest, dial_failed(self.address, &cause))?;
                        continue;
                    }
                    self.stream.peer_addr().map_err(|_| Error::WOULD_BLOCK)?;
                    self.step = Step::Reading(Vec::new());
                    let endpoint = self.endpoint(parts)?;
                    let towards = Towards::Host(self.address.ip());
                    self.send(&parts.protocol.open_link(
                        endpoint,
                        self.address,
                        parts.inbox,
                        towards,
                    )?)?;
                }
                Step::Reading(input) => match read(&mut self.stream, input)? {
                    Greeting::Rc { terms, address } => {
                        self.step = self.on_greeting(parts, terms, &address)?
                    }
                    Greeting::Refusal(why) => {
                        return Err(Error::new(
                            ErrorKind::Refused,
                            format!("the peer refused: {why}"),
                        ));
                    }
                },
                Step::Resolving { remote, answer, reply } => {
                    let path = answer.try_recv().map_err(|error| match error {
                        TryRecvError::Empty => Error::WOULD_BLOCK,
                        TryRecvError::Disconnected => {
                            Error::new(ErrorKind::Io, "the helper thread has ended")
                        }
                    })??;
                    let (remote, reply) = (*remote, reply.take());
                    let endpoint = self.endpoint(parts)?;
                    parts.protocol.connect_link(endpoint, &remote, path, self.listener)?;
                    return reply.map_or(Ok(()), |reply| self.send(&reply));
                }
            }
        }
    }

    fn endpoint(&mut self, parts: &mut Parts) -> Result<Endpoint> {
        let endpoint = self
            .endpoint
            .map_or_else(|| parts.protocol.add_peer(self.address, self.deadline, true), Ok)?;
        Ok(*self.endpoint.insert(endpoint))
    }

    fn on_greeting(&mut self, parts: &mut Parts, terms: Terms, address: &[u8]) -> Result<Step> {
        let remote = QpAddress::from_bytes(address)
            .map_err(|error| Error::new(ErrorKind::Protocol, error.to_string()))?;
        let endpoint = self.endpoint(parts)?;
        let open = || {
            parts.protocol.open_link(endpoint, self.address, parts.inbox, Towards::Queue(&remote))
        };
        let reply = self.is_host().then(open).transpose()?;
        let request = parts.protocol.agree(endpoint, parts.inbox, terms, remote)?;
        let (sender, answer) = sync_channel(1);
        match &parts.context.helper {
            Some(helper) => helper.resolve(request, sender, parts.protocol.tenancy.mailbox),
            None => _ = sender.try_send(parts.context.device().resolve_path(&request)),
        }
        Ok(Step::Resolving { remote, answer, reply })
    }

    /// A greeting is the first thing on the socket, and far smaller than its buffer.
    fn send(&mut self, greeting: &Greeting) -> Result<()> {
        self.stream
            .write_all(&greeting.encode())
            .map_err(|error| Error::io("sending the greeting", &error))
    }
}

/// Reads until there is a whole greeting, whose own limit bounds `input`.
fn read(stream: &mut TcpStream, input: &mut Vec<u8>) -> Result<Greeting> {
    let mut chunk = [0; 256];
    loop {
        match stream.read(&mut chunk) {
            Ok(0) => {
                return Err(Error::new(
                    ErrorKind::Refused,
                    "the other side hung up without a greeting",
                ));
            }
            Ok(len) => input.extend_from_slice(&chunk[..len]),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                return Err(Error::WOULD_BLOCK);
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(Error::io("reading the greeting", &error)),
        }
        if let Some(greeting) = Greeting::decode(input)? {
            return Ok(greeting);
        }
    }
}
