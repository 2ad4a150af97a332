//! The conversation with a function's firmware: commands, and the upkeep that goes on while one
//! waits.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use zerocopy::FromBytes;

use super::events::EventQueue;
use super::health::{self, Health};
use super::pages::{Pages, Wish};
use super::queue::{CommandQueue, Lane, Ticket, read_field};
use super::wait::{Wait, await_ready};
use super::{PciFunction, Settings, is_refusal};
use crate::card::{Event, Identity};
use crate::command::{Request, decode_event, drained_dct};
use crate::error::{Error, ErrorKind, Result};
use crate::format::*;
use crate::memory::Arena;

/// The most events, and the most page wishes, that wait their turn. Later ones are dropped.
const MOST_WAITING: usize = 1 << 16;

/// A command that firmware has yet to answer.
struct Pending {
    ticket: Ticket,
    wait: Wait,
}

pub struct Firmware {
    pub function: Arc<dyn PciFunction>,
    pub identity: Identity,
    pub arena: Arena,
    pub timeout: Duration,
    pub pages: Pages,
    pub eq: Option<EventQueue>,
    queue: CommandQueue,
    health: Health,
    /// Why the card is dead.
    failure: Option<Error>,
    events: VecDeque<Event>,
    wishes: VecDeque<Wish>,
    /// The DC target that was last reported as drained. One drains at a time.
    drained: Option<u32>,
    /// The MANAGE_PAGES that answers the oldest wish.
    granting: Option<(Request, Pending)>,
}

impl Firmware {
    /// Waits for firmware to be ready for a command queue, and gives it one.
    pub fn attach(function: Arc<dyn PciFunction>, settings: &Settings) -> Result<Self> {
        let timeout = settings.command_timeout;
        await_ready(&*function, 2 * timeout).map_err(|error| error.context(function.name()))?;
        let version =
            [initial_seg::FW_REV_MAJOR, initial_seg::FW_REV_MINOR, initial_seg::FW_REV_SUBMINOR];
        let identity = Identity {
            name: function.name().to_owned(),
            part_id: function.part_id(),
            firmware: version.map(|field| read_field(&*function, field) as u16),
            numa_node: function.numa_node(),
        };
        let arena = Arena::new(identity.numa_node);
        let queue = CommandQueue::start(&function, &arena).map_err(|e| e.context(&identity))?;
        Ok(Self {
            pages: Pages::new(function.clone()),
            function,
            identity,
            arena,
            timeout,
            eq: None,
            queue,
            health: Health::new(settings.health_interval),
            failure: None,
            events: VecDeque::new(),
            wishes: VecDeque::new(),
            drained: None,
            granting: None,
        })
    }

    /// An error about this card.
    pub fn error(&self, kind: ErrorKind, text: impl std::fmt::Display) -> Error {
        Error::new(kind, format!("{}: {text}", self.identity))
    }

    /// Sends a command, and waits for its successful output.
    pub fn execute(&mut self, request: &Request) -> Result<Vec<u8>> {
        let pending = self.post(request)?;
        loop {
            let outcome = self.poll(request, &pending);
            self.upkeep();
            match outcome {
                Some(outcome) => return outcome,
                None => pending.wait.pause(&*self.function),
            }
        }
    }

    /// As [`execute`](Self::execute), for a command that some cards refuse and we can do without.
    pub fn attempt(&mut self, request: &Request) -> Result<Option<Vec<u8>>> {
        match self.execute(request) {
            Err(error) if is_refusal(&error) => {
                tracing::debug!(%error, "going on without");
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    /// Grants a wish for pages, and waits for the answer.
    pub fn grant(&mut self, wish: Wish) -> Result<()> {
        let request = self.pages.grant(&self.arena, wish).map_err(|e| e.context(&self.identity))?;
        let outcome = self.execute(&request);
        self.pages.settle(&request, outcome)
    }

    fn post(&mut self, request: &Request) -> Result<Pending> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let lane =
            if request.opcode() == opcode::MANAGE_PAGES { Lane::Pages } else { Lane::Ordinary };
        tracing::trace!(device = self.identity.name, command = request.name());
        let ticket = self.queue.post(&self.arena, request, lane).map_err(|error| {
            error.context(format_args!("{}: {} not sent", self.identity, request.name()))
        })?;
        Ok(Pending { ticket, wait: Wait::new(self.timeout) })
    }

    /// The command's outcome, if it has one by now.
    fn poll(&mut self, request: &Request, pending: &Pending) -> Option<Result<Vec<u8>>> {
        let late = pending.wait.is_over();
        let name = request.name();
        match self.queue.collect(&pending.ticket) {
            Some(Ok(output)) => Some(request.check(&self.identity, &output).map(|()| output)),
            Some(Err(error)) => Some(Err(self.error(error.kind(), format_args!("{name} {error}")))),
            None if late => {
                if let Some(cause) = health::fatal_sign(&*self.function) {
                    self.fail(&cause);
                }
                let text = format!("{name} timed out after {:?}", self.timeout);
                let timed_out = self.error(ErrorKind::TimedOut, text).hint(
                    "It may yet take effect, so its slot and memory stay out of use until closing \
                     resets the card",
                );
                Some(Err(self.failure.clone().unwrap_or(timed_out)))
            }
            None => self.failure.clone().map(Err),
        }
    }

    fn fail(&mut self, cause: &str) {
        if self.failure.is_none() {
            let error = self
                .error(ErrorKind::Device, format_args!("the card has failed: {cause}"))
                .hint("Close it and open it again, which resets it");
            self.events.push_back(Event::CardFailed(error.clone()));
            self.failure = Some(error);
        }
    }

    /// Reads events, moves the page requests along and checks health, all without waiting.
    pub fn upkeep(&mut self) {
        if self.failure.is_some() {
            return;
        }
        self.read_events();
        while self.advance_pages() {}
        if let Some(cause) = self.health.check(&*self.function) {
            self.fail(&cause);
        }
    }

    pub fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// Drops the waiting events for which `is_stale` holds.
    pub fn forget_events(&mut self, is_stale: impl Fn(&Event) -> bool) {
        self.events.retain(|event| !is_stale(event));
    }

    fn read_events(&mut self) {
        for _ in 0..self.eq.as_ref().map_or(0, EventQueue::most_batches) {
            let batch = self.eq.as_mut().map(EventQueue::take_batch).unwrap_or_default();
            if batch.is_empty() {
                break;
            }
            for entry in batch {
                if self.events.len().max(self.wishes.len()) >= MOST_WAITING {
                    tracing::warn!(device = self.identity.name, "the oldest event is dropped");
                    self.events.pop_front();
                    self.wishes.truncate(MOST_WAITING - 1);
                }
                self.wishes.extend(wish_of(&entry));
                self.drained = drained_dct(&entry).or(self.drained);
                self.events.extend(decode_event(&self.identity, &entry));
            }
        }
    }

    /// Takes one step with the oldest wish, and says whether another may follow at once.
    fn advance_pages(&mut self) -> bool {
        let outcome = if let Some((request, pending)) = self.granting.take() {
            let Some(outcome) = self.poll(&request, &pending) else {
                self.granting = Some((request, pending));
                return false;
            };
            self.pages.settle(&request, outcome)
        } else if let Some(wish) = self.wishes.pop_front() {
            let request = self.pages.grant(&self.arena, wish).unwrap_or_else(|error| {
                tracing::warn!(device = self.identity.name, %error, "declining pages");
                wish.decline()
            });
            self.post(&request).map(|pending| self.granting = Some((request, pending)))
        } else {
            return false;
        };
        // Nobody waits for this command. If it mattered, the one that needed the pages fails.
        if let Err(error) = outcome {
            tracing::warn!(%error, "a page request failed");
        }
        true
    }

    /// Waits until the page requests so far are answered. It is an error if firmware is dead or
    /// has a command still, because then only a reset can tell what it holds.
    pub fn quiesce(&mut self) -> Result<()> {
        let wait = Wait::new(self.timeout);
        self.upkeep();
        while self.granting.is_some() && self.failure.is_none() && !wait.is_over() {
            wait.pause(&*self.function);
            self.upkeep();
        }
        if let Some(cause) = health::fatal_sign(&*self.function) {
            self.fail(&cause);
        }
        match (&self.failure, self.queue.unanswered()) {
            (Some(failure), _) => Err(failure.clone()),
            (None, 0) => Ok(()),
            (None, _) => Err(self.error(ErrorKind::TimedOut, "a command was never answered")),
        }
    }

    /// Waits for the event that ends the draining of a DC target.
    pub fn await_drained(&mut self, dctn: u32) -> Result<()> {
        let wait = Wait::new(self.timeout);
        loop {
            let late = wait.is_over();
            self.upkeep();
            if self.drained.take() == Some(dctn) {
                return Ok(());
            } else if let Some(failure) = &self.failure {
                return Err(failure.clone());
            } else if late {
                let text = format!("DCT {dctn:#x} has not drained after {:?}", self.timeout);
                return Err(self.error(ErrorKind::TimedOut, text));
            }
            wait.pause(&*self.function);
        }
    }

    /// Reads a register whose index fields are set in `data`.
    pub fn read_register(&mut self, id: u32, data: &[u8]) -> Result<Vec<u8>> {
        let output = self.execute(&access_register(id, access_reg_op::READ, data))?;
        Ok(access_register_out::REGISTER_DATA.of(&output).to_vec())
    }
}

/// ACCESS_REG for a `register_id`, with an `access_reg_op`.
pub fn access_register(id: u32, op_mod: u32, data: &[u8]) -> Request {
    let mut request = Request::new(opcode::ACCESS_REG)
        .with(mbox_in::OP_MOD, op_mod)
        .with(access_register_in::REGISTER_ID, id);
    request.input.extend(data);
    request.output_len += data.len();
    request
}

fn wish_of(entry: &Eqe) -> Option<Wish> {
    let (request, _) = EqePageRequest::read_from_prefix(&entry.data).ok()?;
    let wish = Wish {
        function_id: request.func_id.get(),
        embedded_cpu: request.ec_function.get() & page_request::EC_FUNCTION != 0,
        pages: request.num_pages.get().cast_signed(),
    };
    (entry.kind == event_type::PAGE_REQUEST && wish.pages != 0).then_some(wish)
}
