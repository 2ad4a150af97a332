//! What the two sides of a handshake say, and what each makes of the other's words.

use std::io::{self, Read, Write};
use std::net::{Ipv6Addr, SocketAddr};

use zerocopy::IntoBytes;

use super::{Handshake, Side, Step};
use crate::logic::contact::{Contact, damaged};
use crate::logic::greeting::{Choice, Details, Greeting, Hello};
use crate::meeting::Parts;
use crate::protocol::{Decision, Name};
use crate::route::Transports;
use crate::transport::Towards;
use crate::transport::stream::{Door, knock};
use crate::{Endpoint, Error, ErrorKind, Result, Transport};

/// A caller whose card turns out to refuse the host's choice says hello again, without it.
const MAX_HELLOS: u8 = Transport::ALL.len() as u8;

/// Where a caller listens, if it says so and that is on the host that it called from.
fn listener_of(hello: &Hello, from: SocketAddr) -> Option<SocketAddr> {
    let (said, from) = (Ipv6Addr::from(hello.listener).to_canonical(), from.ip().to_canonical());
    let ip = if said.is_unspecified() { from } else { said };
    (hello.port != 0 && (ip == from || from.is_loopback())).then(|| (ip, hello.port.get()).into())
}

impl Handshake {
    pub(super) fn on_greeting(&mut self, parts: &mut Parts, greeting: Greeting) -> Result<()> {
        match (greeting, self.endpoint, self.choice) {
            (Greeting::Hello(hello), None, _) if self.hellos < MAX_HELLOS => {
                self.on_hello(parts, hello)
            }
            (Greeting::Choice(choice), Some(endpoint), None) => {
                self.on_choice(parts, endpoint, choice)
            }
            (Greeting::Details(Details { contact, seal }), endpoint, Some((choice, _))) => {
                let sealed = self.sealed(&contact, !self.is_host());
                let checked = parts.context.shared.settings.secret.check(&[&sealed], &seal);
                checked.map_err(|why| Error::new(ErrorKind::Refused, why))?;
                let named = if self.is_host() {
                    self.hello.map(|hello| hello.worker)
                } else {
                    Some(choice.worker)
                };
                let transport = contact.check()?;
                if transport.code() != choice.transport || named != Some(contact.worker) {
                    return Err(damaged("a greeting that contradicts an earlier one"));
                }
                self.step = match endpoint {
                    Some(endpoint) => Self::linking(parts, endpoint, contact)?,
                    None => {
                        // Before any endpoint is touched, so that a failure leaves the caller free
                        // to try another way.
                        let shared = (transport == Transport::Shm)
                            .then(|| knock(contact.reach.key.get(), contact.cookie.get()));
                        self.shared = shared.transpose()?.map(Box::new);
                        Step::Admitting(contact)
                    }
                };
                Ok(())
            }
            (Greeting::Refusal(why), ..) => {
                Err(Error::new(ErrorKind::Refused, format!("the peer refused: {why}")))
            }
            _ => Err(damaged("a greeting out of turn")),
        }
    }

    pub(super) fn say_hello(&mut self, parts: &mut Parts) -> Result<()> {
        let own = if let Side::Caller(own) = self.side { own } else { None };
        let listener = match own.map(|own| own.ip()) {
            Some(std::net::IpAddr::V4(v4)) => v4.to_ipv6_mapped(),
            Some(std::net::IpAddr::V6(v6)) => v6,
            None => Ipv6Addr::UNSPECIFIED,
        };
        let detour = self.endpoint.and_then(|it| parts.protocol.detour_of(it));
        let last_cookie = detour.map_or(0, |it| it.last_cookie).into();
        let hello = Hello {
            worker: parts.protocol.id,
            nonce: [(); 2].map(|()| parts.protocol.random.next().into()),
            wishes: parts.wishes(self.left)?,
            last_cookie,
            listener: listener.octets(),
            port: own.map_or(0, |own| own.port()).into(),
        };
        (self.hello, self.hellos) = (Some(hello), self.hellos + 1);
        self.send(&Greeting::Hello(hello))
    }

    fn on_hello(&mut self, parts: &mut Parts, hello: Hello) -> Result<()> {
        let mut decision = parts.choose(&hello.wishes)?;
        let choice = Choice {
            worker: parts.protocol.id,
            nonce: [(); 2].map(|()| parts.protocol.random.next().into()),
            transport: decision.transport.code(),
            passed_over: u8::from(decision.dc_differs) | u8::from(decision.is_far) << 1,
            fallbacks: std::mem::take(&mut decision.fallbacks).0,
        };
        self.address = listener_of(&hello, self.address).unwrap_or(self.address);
        (self.hello, self.choice, self.hellos) =
            (Some(hello), Some((choice, decision)), self.hellos + 1);
        self.send(&Greeting::Choice(choice))
    }

    fn on_choice(&mut self, parts: &mut Parts, endpoint: Endpoint, choice: Choice) -> Result<()> {
        let is_wished =
            self.hello.is_some_and(|hello| hello.wishes.transports.contains(&choice.transport));
        let transport = Transport::from_code(choice.transport).filter(|_| is_wished);
        let transport =
            transport.ok_or_else(|| damaged("a choice of a transport that was not offered"))?;
        if !parts.prepare(transport)? {
            self.left = self.left.without([transport].into_iter().collect());
            return self.say_hello(parts);
        }
        let decision = Decision {
            dc_differs: choice.passed_over & 1 != 0,
            is_far: choice.passed_over & 2 != 0,
            // Each attempt has fewer left than the last, whatever the host says.
            fallbacks: Transports(choice.fallbacks & self.left.0).without(transport.path()),
            ..Decision::new(transport, parts.protocol.is_crowded(0))
        };
        self.choice = Some((choice, decision));
        parts.protocol.name_callee(endpoint, Name::Worker(choice.worker));
        parts.protocol.decide(endpoint, decision, parts.inbox, Towards::Host(self.address.ip()))?;
        if transport == Transport::Shm {
            self.door = Some(Door::new(parts.protocol.random.next())?);
        }
        self.say_details(parts, endpoint)
    }

    pub(super) fn say_details(&mut self, parts: &Parts, endpoint: Endpoint) -> Result<()> {
        let mut contact = parts.protocol.contact(endpoint)?;
        contact.reach.key = self.door.as_ref().map_or(contact.reach.key, |door| door.name.into());
        let seal =
            parts.context.shared.settings.secret.seal(&[&self.sealed(&contact, self.is_host())]);
        self.send(&Greeting::Details(Details { contact, seal }))
    }

    /// What the seal on one side's contact covers.
    fn sealed(&self, contact: &Contact, is_hosts: bool) -> Vec<u8> {
        let hello = self.hello.as_ref().map_or(&[][..], Hello::as_bytes);
        let choice = self.choice.as_ref().map_or(&[][..], |(choice, _)| choice.as_bytes());
        [&[is_hosts.into()], hello, choice, contact.as_bytes()].concat()
    }

    /// Each side has one greeting out at a time, and it is far smaller than the socket's buffer.
    pub(super) fn send(&mut self, greeting: &Greeting) -> Result<()> {
        self.stream
            .write_all(&greeting.encode())
            .map_err(|error| Error::io("sending the greeting", &error))
    }

    /// Reads until there is a whole greeting, whose own limit bounds the input.
    pub(super) fn read(&mut self) -> Result<Greeting> {
        let mut chunk = [0; 256];
        loop {
            if let Some((greeting, len)) = Greeting::decode(&self.input)? {
                self.input.drain(..len);
                return Ok(greeting);
            }
            match self.stream.read(&mut chunk) {
                Ok(0) => {
                    return Err(Error::new(
                        ErrorKind::Refused,
                        "the other side hung up without a greeting",
                    ));
                }
                Ok(len) => self.input.extend_from_slice(&chunk[..len]),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.has_news = false;
                    return Err(Error::WOULD_BLOCK);
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(Error::io("reading the greeting", &error)),
            }
        }
    }
}
