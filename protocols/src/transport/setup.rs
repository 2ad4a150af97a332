//! Making a worker's queues when they are first needed, and links through them.

use std::collections::VecDeque;
use std::net::IpAddr;

use bellpull_provider::internal::{Origin, Path, PathRequest};
use bellpull_provider::{DcDestination, QpAddress, UdDestination};

use super::bounce::Pool;
use super::dc::{Dc, DcLink};
use super::inbox::max_frame;
use super::keys::Keys;
use super::outbox::{RcLink, gone};
use super::{Inbox, Link, Outbox, Source, Ud, UdLink};
use crate::card::Card;
use crate::context::Settings;
use crate::logic::contact::{Reach, Terms};
use crate::logic::frame::{HEADER, MAX_ACTIVE_HEADER, MAX_EAGER};
use crate::logic::random::Random;
use crate::logic::record::MAX_STREAM_EAGER;
use crate::{Context, Error, ErrorKind, Result, Transport};

/// In shared memory, a longer message is faster with both sides copying at once.
const SHM_EAGER: usize = 32 << 10;

pub(super) struct Setup {
    /// The port's address when the DC and UD queues were made, and whether it may have moved since.
    origin: Option<Origin>,
    is_in_doubt: bool,
    /// Why each transport cannot be used here, once that is known.
    refusals: Vec<(Transport, Error)>,
    qkey: u32,
    /// The ways to the DC and UD queues that there are.
    reaches: Vec<Reach>,
    ack_timeout: u8,
    random: Random,
    pub wants_binder: bool,
}

/// What is known of the peer when its RC queue pair is made.
pub enum Towards<'a> {
    Anyone,
    Host(IpAddr),
    Queue(&'a QpAddress),
}

/// The way to a peer's DC target or UD queue pair.
#[derive(Clone, Copy)]
pub enum Remote {
    Dc(DcDestination),
    Ud(UdDestination),
}

impl Remote {
    pub fn new(reach: &Reach, path: &Path) -> Result<Self> {
        let (qpn, key) = (reach.queue()?.qpn, reach.key.get());
        Ok(match reach.transport()? {
            Transport::Dc => Self::Dc(DcDestination::new(path, qpn, key)),
            _ => Self::Ud(UdDestination::new(path, qpn, key as u32)),
        })
    }
}

impl Outbox {
    pub fn new(device: &Card, ack_timeout: u8, qkey: u32, random: Random) -> Result<Self> {
        let setup = Setup {
            origin: None,
            is_in_doubt: false,
            refusals: Vec::new(),
            qkey,
            reaches: Vec::new(),
            ack_timeout,
            random,
            wants_binder: false,
        };
        let (keys, pool) =
            (Keys::new(device), device.any().map(Pool::new).transpose()?.unwrap_or_default());
        Ok(Self {
            dc: None,
            ud: None,
            streams: Default::default(),
            keys,
            pool,
            setup,
            device: device.clone(),
            port_trouble: None,
        })
    }

    pub fn terms(&self, transport: Transport, settings: &Settings) -> Terms {
        let window = settings.receive_window;
        let stream = |eager: usize| {
            let eager = eager.min(window / 8).min(settings.max_eager).max(MAX_EAGER);
            Some([HEADER + MAX_ACTIVE_HEADER + eager; 2])
        };
        let limits = match transport {
            Transport::Shm => stream(SHM_EAGER),
            Transport::Tcp => stream(MAX_STREAM_EAGER),
            _ => self.device.any().map(|device| [max_frame(device), device.max_message()]),
        };
        let [max_frame, max_request] = limits.unwrap_or_default().map(|it| (it as u32).into());
        Terms { window: (window as u64).into(), max_frame, max_request }
    }

    /// Has the port read again before the next link is made.
    pub fn doubt_port(&mut self) {
        self.setup.is_in_doubt = true;
    }

    /// Reads the port if need be. True if its address is no longer that of the DC and UD queues.
    pub fn has_port_moved(&mut self) -> Result<bool> {
        if self.setup.origin.is_some() && !self.setup.is_in_doubt {
            return Ok(false);
        }
        let origin = Origin::of(self.device.get()?)?;
        self.setup.is_in_doubt = false;
        Ok(self.setup.origin.replace(origin).is_some_and(|old| old != origin))
    }

    /// The port's MTU, once it has been read.
    pub fn mtu(&self) -> u32 {
        self.setup.origin.map_or(0, |origin| origin.mtu())
    }

    pub fn refusal(&self, transport: Transport) -> Option<&Error> {
        let refusal = self.setup.refusals.iter().find(|(it, _)| *it == transport);
        refusal
            .map(|(_, error)| error)
            .or(self.device.why_none().filter(|_| transport.needs_card()))
    }

    /// Makes what the transport needs, unless that is there. A card that will not have it leaves a
    /// [refusal](Self::refusal), and is not asked again.
    pub fn prepare(
        &mut self,
        transport: Transport,
        inbox: &mut Inbox,
        context: &Context,
    ) -> Result<()> {
        if let Some(error) = self.refusal(transport) {
            return Err(error.clone());
        }
        self.make(transport, inbox, context).inspect_err(|error| {
            if !matches!(error.kind(), ErrorKind::Unreachable | ErrorKind::TimedOut) {
                tracing::info!(%transport, %error, "off for this worker");
                self.setup.refusals.push((transport, error.clone()));
            }
        })
    }

    fn make(&mut self, transport: Transport, inbox: &mut Inbox, context: &Context) -> Result<()> {
        let (setup, device) = (&mut self.setup, self.device.get()?);
        device.check_transport(transport.name())?;
        match transport {
            Transport::Rc => {
                inbox.place_shared(|_, _| Ok(()))?;
                self.keys.prepare()?;
            }
            Transport::Dc if self.dc.is_none() => {
                device.check_dc()?;
                let dc = Dc::new(inbox, setup.random.next(), setup.ack_timeout)
                    .map_err(|error| error.context("advertised but unusable"))?;
                self.keys.prepare()?;
                self.keys.prepare_binder(inbox);
                let mut reach = Reach::new(transport, &dc.address(), dc.key);
                reach.dc_version = device.dc_version().unwrap_or(0);
                setup.reaches.push(reach);
                self.dc = Some(Box::new(dc));
            }
            Transport::Ud if self.ud.is_none() => {
                let qp = inbox
                    .place(|cq| cq.ud_qp(setup.qkey).label(Source::Datagrams.label()).build())?;
                let ud = Ud::new(device, qp, setup.random.split())?;
                let mut reach =
                    Reach::new(transport, &ud.datagrams.qp.address(), setup.qkey.into());
                reach.sentinel = context.sentinel()?.into();
                setup.reaches.push(reach);
                self.ud = Some(Box::new(ud));
            }
            _ => {}
        }
        Ok(())
    }

    /// The way to our DC target or UD queue pair.
    pub fn reach(&self, transport: Transport) -> Result<Reach> {
        let found = self.setup.reaches.iter().find(|reach| reach.transport() == Ok(transport));
        found.copied().ok_or_else(gone)
    }

    /// Destroys the queues of DC or UD, which must have no link left.
    pub fn remove(&mut self, transport: Transport) {
        self.setup.reaches.retain(|reach| reach.transport() != Ok(transport));
        match transport {
            Transport::Dc => self.dc = None,
            _ => self.ud = None,
        }
    }

    /// The way to our end of a link.
    pub fn reach_of(&self, transport: Transport, link: Option<&Link>) -> Result<Reach> {
        match link {
            Some(Link::Rc(link)) => Ok(Reach::new(transport, &link.qp.address(), 0)),
            _ if !transport.needs_card() => Ok(Reach::bare(transport)),
            _ => self.reach(transport),
        }
    }

    /// An RC link, not yet connected, for the peer in `slot`.
    pub fn open_rc(&mut self, slot: usize, inbox: &mut Inbox, towards: Towards) -> Result<Link> {
        let psn = self.setup.random.next() as u32;
        let qp = inbox.place_shared(|cq, srq| {
            let builder = cq.rc_qp().srq(srq).label(Source::Rc(slot).label()).psn(psn);
            match towards {
                Towards::Anyone => builder,
                Towards::Host(address) => builder.near(address),
                Towards::Queue(address) => builder.peer(address),
            }
            .build()
        })?;
        Ok(Link::Rc(RcLink { qp, bounced: VecDeque::new(), stop_cause: None }))
    }

    /// The path to look for, from an RC link or else from the DC and UD queues.
    pub fn path_request(&self, link: Option<&Link>, remote: &QpAddress) -> Result<PathRequest> {
        match link {
            Some(Link::Rc(link)) => link.qp.path_request(remote),
            _ => self.setup.origin.ok_or_else(gone)?.towards(self.device.get()?, remote),
        }
    }

    /// Connects the RC link of the peer in `slot`, or gives it a link on DC or UD. That needs the
    /// peer's [cookie](Link::set_cookie) before it carries frames.
    pub fn connect(
        &mut self,
        link: &mut Option<Link>,
        slot: usize,
        cookie: u64,
        reach: &Reach,
        path: Path,
    ) -> Result<()> {
        let queue = reach.queue()?;
        if let Some(Link::Rc(link)) = link {
            return link.qp.connect_by(&queue, path, Some(self.setup.ack_timeout));
        }
        // The queues may have gone since the transport was chosen, and no link may outlive them.
        self.reach(reach.transport()?)?;
        *link = Some(match Remote::new(reach, &path)? {
            Remote::Dc(to) => Link::Dc(DcLink::new(slot, to, 0)),
            Remote::Ud(to) => Link::Ud(UdLink::new(slot, to, self.mtu().min(queue.mtu), cookie)),
        });
        Ok(())
    }

    pub fn dc_version(&self) -> Option<u8> {
        self.device.any()?.dc_version()
    }

    /// Whether DC works between our card and one with this version and MTU.
    pub fn dc_agrees(&self, version: u8, mtu: u32) -> bool {
        self.dc_version() == Some(version) && self.mtu() == mtu
    }
}
