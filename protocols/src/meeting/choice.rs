//! Choosing a connection's transport, from what both cards will do and how many peers there are.

use super::{FABRIC, Parts};
use crate::logic::contact::{Contact, Reach};
use crate::logic::greeting::Wishes;
use crate::protocol::{Admission, Decision, Name};
use crate::route::Transports;
use crate::transport::Towards;
use crate::{Endpoint, Error, ErrorKind, Result, Transport};

/// Why DC cannot be used, to follow its name.
const CARDS_DIFFER: &str = "the two cards differ in its version, or in their MTUs";

impl Parts<'_> {
    /// The transports that the settings allow, best first.
    fn ranked(&self, is_crowded: bool) -> impl Iterator<Item = Transport> + use<> {
        let allowed = &self.context.shared.settings.transports;
        Transport::ranked(is_crowded)
            .map(|it| allowed.contains(&it).then_some(it))
            .into_iter()
            .flatten()
    }

    /// Those of them that connect from a worker's address alone.
    fn direct_transports(&self) -> Vec<Transport> {
        self.ranked(false).filter(|it| matches!(it, Transport::Dc | Transport::Ud)).collect()
    }

    /// Reads the port if it may have changed. Queues that have an address which it has lost are
    /// of no more use.
    pub(super) fn check_port(&mut self) -> Result<()> {
        self.protocol.check_card()?;
        if self.protocol.outbox.has_port_moved()? {
            let why = Error::new(ErrorKind::Unreachable, "the port's address has changed");
            [Transport::Dc, Transport::Ud]
                .into_iter()
                .for_each(|it| self.protocol.drop_transport(it, &why));
            self.paths.forget();
        }
        Ok(())
    }

    /// A passing trouble of the card's ends a set-up, unless there are transports that need none.
    fn bear(&mut self, outcome: Result<()>) -> Result<bool> {
        self.protocol.check_card()?;
        if self.ranked(false).all(Transport::needs_card) {
            return outcome.map(|()| true);
        }
        self.protocol.outbox.port_trouble = outcome.err();
        Ok(self.protocol.outbox.port_trouble.is_none())
    }

    /// The transports that are worth trying now, best first.
    fn candidates(&mut self, is_crowded: bool) -> Result<Vec<Transport>> {
        let port = self.check_port();
        let has_port = self.bear(port)?;
        Ok(self.ranked(is_crowded).filter(|it| has_port || !it.needs_card()).collect())
    }

    /// Whether the transport can be used. An error says nothing of the transport itself.
    pub(super) fn prepare(&mut self, transport: Transport) -> Result<bool> {
        if !transport.needs_card() {
            return Ok(true);
        }
        let outbox = &mut self.protocol.outbox;
        match outbox.prepare(transport, self.inbox, self.context) {
            Err(_) if outbox.refusal(transport).is_some() => Ok(false),
            outcome => self.bear(outcome),
        }
    }

    /// Why none of these transports can be used.
    fn none_of(
        &self,
        wanted: impl Iterator<Item = Transport>,
        otherwise: impl Fn(Transport) -> String,
    ) -> Error {
        let outbox = &self.protocol.outbox;
        let mut kind = ErrorKind::Unsupported;
        let reasons = Vec::from_iter(wanted.map(|it| {
            match outbox.refusal(it).or(outbox.port_trouble.as_ref().filter(|_| it.needs_card())) {
                Some(error) => (kind = error.kind(), format!("{}: {error}", it.title())).1,
                None => format!("{}: {}", it.title(), otherwise(it)),
            }
        }));
        Error::new(kind, format!("no transport can be used. {}", reasons.join(". ")))
    }

    /// What a caller would take, of those that are `left`. The first has been tried, so it works on
    /// this side.
    pub(super) fn wishes(&mut self, left: Transports) -> Result<Wishes> {
        let candidates = self.candidates(self.protocol.is_crowded(0))?;
        let (outbox, host) = (&self.protocol.outbox, self.context.shared.host.into());
        let (mtu, dc_version) = ((outbox.mtu() as u16).into(), outbox.dc_version().unwrap_or(0));
        let (mut wishes, mut count) = (Wishes { transports: [0; _], dc_version, mtu, host }, 0);
        for transport in candidates.into_iter().filter(|&it| left.contains(it)) {
            let is_refused = self.protocol.outbox.refusal(transport).is_some();
            if (count > 0 && !is_refused) || self.prepare(transport)? {
                wishes.transports[count] = transport.code();
                count += 1;
            }
        }
        if count == 0 {
            Err(self.none_of(self.ranked(false), |_| "it has been tried".into()))
        } else {
            Ok(wishes)
        }
    }

    /// The host's choice among a caller's wishes. Whichever side has many peers has its way.
    pub(super) fn choose(&mut self, wishes: &Wishes) -> Result<Decision> {
        let theirs = Vec::from_iter(wishes.transports.into_iter().filter_map(Transport::from_code));
        let is_crowded = self.protocol.is_crowded(1);
        let host = self.context.shared.host;
        let is_far = theirs.contains(&Transport::Shm) && host != 0 && wishes.host != host;
        let mut common = self.candidates(is_crowded)?;
        common.retain(|it| theirs.contains(it) && !(is_far && *it == Transport::Shm));
        if !is_crowded {
            common.sort_by_key(|it| theirs.iter().position(|other| other == it));
        }
        let mut dc_differs = false;
        for (n, &transport) in common.iter().enumerate() {
            if !self.prepare(transport)? {
                continue;
            }
            if transport != Transport::Dc
                || self.protocol.outbox.dc_agrees(wishes.dc_version, wishes.mtu.get().into())
            {
                let fallbacks =
                    Transports::from_iter(common[n..].iter().copied()).without(transport.path());
                return Ok(Decision {
                    dc_differs,
                    is_far,
                    fallbacks,
                    ..Decision::new(transport, is_crowded)
                });
            }
            dc_differs = true;
        }
        Err(self.none_of(self.ranked(false), |it| match it {
            _ if !theirs.contains(&it) => "the caller does not take it".into(),
            Transport::Shm => "the caller is of another host, network namespace or user".into(),
            _ => CARDS_DIFFER.into(),
        }))
    }

    /// The ways to this worker that need no socket.
    pub(crate) fn reaches(&mut self) -> Result<Vec<Reach>> {
        self.check_port()?;
        let wanted = self.direct_transports();
        let mut reaches = Vec::new();
        for &transport in &wanted {
            if self.prepare(transport)? {
                reaches.push(self.protocol.outbox.reach(transport)?);
            }
        }
        match wanted.is_empty() {
            true => Err(needs_dc_or_ud()),
            false if reaches.is_empty() => Err(self.none_of(wanted.into_iter(), |_| String::new())),
            false => Ok(reaches),
        }
    }

    /// A caller's choice among the ways in a worker's address.
    pub(super) fn choose_reach(&mut self, reaches: &[Reach]) -> Result<(Decision, Reach)> {
        self.check_port()?;
        let wanted = self.direct_transports();
        let find = |transport| reaches.iter().find(|reach| reach.transport() == Ok(transport));
        let (is_crowded, mut dc_differs) = (self.protocol.is_crowded(1), false);
        for (transport, reach) in wanted.iter().filter_map(|&it| Some((it, *find(it)?))) {
            if !self.prepare(transport)? {
                continue;
            }
            if transport != Transport::Dc
                || self.protocol.outbox.dc_agrees(reach.dc_version, reach.queue()?.mtu)
            {
                return Ok((
                    Decision {
                        dc_differs,
                        is_direct: true,
                        ..Decision::new(transport, is_crowded)
                    },
                    reach,
                ));
            }
            dc_differs = true;
        }
        if wanted.is_empty() {
            return Err(needs_dc_or_ud());
        }
        Err(self.none_of(wanted.into_iter(), |it| match find(it) {
            Some(_) => CARDS_DIFFER.into(),
            None => "the address does not have it".into(),
        }))
    }
}

fn needs_dc_or_ud() -> Error {
    Error::new(
        ErrorKind::Unsupported,
        "a worker's address needs DC or UD, and the settings allow neither",
    )
}

/// Does what the greetings would, for two workers at hand that have no helper. Returns the name
/// that each has for the connection.
pub(crate) fn join(caller: &mut Parts, host: &mut Parts) -> Result<(Endpoint, Endpoint)> {
    let decision = host.choose(&caller.wishes(Transport::Rc.path())?)?;
    caller.protocol.outbox.prepare(decision.transport, caller.inbox, caller.context)?;
    let ours = caller.protocol.add_callee(Name::Worker(host.protocol.id), caller.deadline())?;
    let connect = |parts: &mut Parts, endpoint, contact: &Contact| {
        let request = parts.protocol.aim(endpoint, &contact.reach)?;
        let path = parts.path(request)?;
        parts.protocol.connect_link(endpoint, path)?;
        parts.protocol.agree(endpoint, contact)
    };
    let mut theirs = None;
    let mut greet = || {
        caller.protocol.decide(ours, decision, caller.inbox, Towards::Anyone)?;
        let contact = caller.protocol.contact(ours)?;
        let Admission::Answer(endpoint) =
            host.protocol.admit(&contact, None, FABRIC, host.deadline())?
        else {
            return Err(Error::new(ErrorKind::Refused, "the host has too many callers"));
        };
        theirs = Some(endpoint);
        host.protocol.decide(endpoint, decision, host.inbox, Towards::Anyone)?;
        let answer = host.protocol.contact(endpoint)?;
        connect(host, endpoint, &contact)?;
        connect(caller, ours, &answer)?;
        host.protocol.take_over(Name::Worker(contact.worker), None);
        Ok((ours, endpoint))
    };
    greet().inspect_err(|error| {
        caller.protocol.abort(ours, error.clone());
        caller.protocol.release(ours);
        theirs.into_iter().for_each(|theirs| host.protocol.abort(theirs, error.clone()));
    })
}
