//! Trying what a card claims. All traffic goes from a port to itself, and so stays in the card.

use std::time::{Duration, Instant};

use bellpull_caps::plan::{Facts, Feature, Plan, Transport, plan};
use bellpull_caps::trial::Trial;
use bellpull_driver::card::{Doorbell, PathRequest};

use super::host;
use crate::{Access, Cq, Device, ErrorKind, Post, Region, Result, UdQp};

/// A card answers in microseconds, and a busy machine in a few of its time slices.
const PATIENCE: Duration = Duration::from_secs(2);
const MESSAGE: &[u8] = b"too long for a short entry, and short enough to go inline";
/// Each arrival has this much of a region to itself.
const SLOT: usize = 256;
const QKEY: u32 = 0x0be1_1001;
const DC_KEY: u64 = 0x0be1_1001_0be1_1001;

/// For bellpull's own crates, and no part of the API.
#[doc(hidden)]
impl Device {
    /// Tries each transport that the plan allows, and gives the plan with those trials. It fails
    /// if the port cannot carry traffic, which says nothing about a transport.
    pub fn tried_plan(&self) -> Result<Plan> {
        self.local(super::Peer::Unknown)?;
        let allowed =
            Transport::ALL.into_iter().filter(|&it| self.plan().check_transport(it).is_ok());
        self.plan_after(&allowed.map(|transport| self.try_transport(transport)).collect::<Vec<_>>())
    }

    /// The way from the port to itself, the index of its partition key, and its MTU.
    pub fn loopback(&self) -> Result<(PathRequest, u16, u32)> {
        let local = self.local(super::Peer::Unknown)?;
        Ok((self.path_to_self(&local), local.pkey_index, local.mtu))
    }

    /// The port's own address and MTU, with no queue pair; or why it can carry no traffic.
    pub fn port_address(&self) -> Result<crate::QpAddress> {
        Ok(crate::QpAddress::of(&self.local(super::Peer::Unknown)?, 0, 0, 0))
    }

    /// The plan that these trials lead to, for [`Self::with_plan`].
    pub fn plan_after(&self, trials: &[Trial]) -> Result<Plan> {
        let (card, shared) = (self.card(), &*self.0);
        let facts =
            Facts::untried(card.identity(), card.capabilities(), host::this(), &shared.known);
        plan(&Facts { trials, ..facts }, &shared.wishes)
    }

    /// Sends a message round in loopback. If the card says no, it is tried with no optional
    /// feature, and then each of those is put back in turn.
    pub fn try_transport(&self, transport: Transport) -> Trial {
        let error = match run(self, self.plan().clone(), transport) {
            Err(error) if matches!(error.kind(), ErrorKind::Refused | ErrorKind::Device) => error,
            outcome => return Trial { transport, outcome, without: None },
        };
        let without = |features: &[Feature]| {
            let without = Some((features.into(), error.clone()));
            let trial = Trial { transport, outcome: Ok(String::new()), without };
            let plan = self.plan_after(std::slice::from_ref(&trial))?;
            run(self, plan, transport).map(|done| Trial { outcome: Ok(done), ..trial })
        };
        let mut off = optional_features(self.plan());
        let Ok(mut best) = without(&off) else {
            return Trial { transport, outcome: Err(error), without: None };
        };
        for feature in off.clone() {
            let fewer: Vec<_> = off.iter().copied().filter(|&other| other != feature).collect();
            if let Ok(trial) = without(&fewer) {
                (off, best) = (fewer, trial);
            }
        }
        best
    }
}

/// Those that the plan uses and a trial exercises, the most valuable first.
fn optional_features(plan: &Plan) -> Vec<Feature> {
    let features = [
        (Feature::Atomics, plan.atomics),
        (Feature::Blueflame, plan.doorbells == [Doorbell::BlueFlame, Doorbell::NonCached]),
        (Feature::RelaxedOrdering, plan.relaxed_ordering && plan.ordered_writes),
        (Feature::LongCqes, plan.cqe_size == 128),
        // Last, as DC can lose it without taking anything from RC.
        (Feature::InlineScatter, plan.scatter_to_cqe),
    ];
    features.into_iter().filter_map(|(feature, used)| used.then_some(feature)).collect()
}

fn run(device: &Device, mut plan: Plan, transport: Transport) -> Result<String> {
    plan.dc.iter_mut().for_each(|dc| dc.fall_back = false);
    let device = &device.with_plan(plan)?;
    // Made before the queues, so that they outlive them.
    let near = device.alloc(2 * SLOT, Access::LOCAL)?;
    let far = device.alloc(SLOT, Access::LOCAL.remote_read().remote_write())?;
    let mut cq = device.cq()?;
    let (done, offset) = match transport {
        Transport::Rc => (rc(device, &mut cq, &near, &far)?, SLOT),
        Transport::Dc => (dc(device, &mut cq, &near, &far)?, SLOT),
        Transport::Ud => (ud(device, &mut cq, &near)?, UdQp::HEADER),
    };
    let mut arrived = [0; MESSAGE.len()];
    near.read(offset, &mut arrived)?;
    if arrived != MESSAGE {
        return Err(device.error(ErrorKind::Device, "the message arrived damaged"));
    }
    Ok(format!("{done} went round in loopback"))
}

fn rc(device: &Device, cq: &mut Cq, near: &Region, far: &Region) -> Result<&'static str> {
    let (staged, arrival) = (near.sge(..MESSAGE.len())?, near.sge(SLOT..)?);
    let mut srq = device.srq()?;
    let (mut sender, mut receiver) = (cq.rc_qp().build()?, cq.rc_qp().srq(&srq).build()?);
    sender.connect(&receiver.address())?;
    receiver.connect(&sender.address())?;
    // SAFETY: the regions outlive the queues, and are read only once all has completed.
    unsafe {
        srq.post_recv(&[arrival], 0)?;
        sender.write_inline(MESSAGE, far.remote(), Post::signalled(0))?;
        sender.read(&[staged], far.remote(), Post::signalled(0))?;
        // A fence would not do: a result inside a completion entry lands only when it is polled.
        await_completions(device, cq, 2)?;
        sender.send(&[staged], Post::signalled(0))?;
    }
    await_completions(device, cq, 2)?;
    Ok("a write, a read and a send")
}

fn dc(device: &Device, cq: &mut Cq, near: &Region, far: &Region) -> Result<&'static str> {
    let (staged, arrival) = (near.sge(..MESSAGE.len())?, near.sge(SLOT..)?);
    let mut srq = device.srq()?;
    let target = cq.dc_target(&srq, DC_KEY).build()?;
    let mut initiator = cq.dc_initiator().build()?;
    let to = initiator.destination(&target.address(), DC_KEY)?;
    // Every plan has room for this much inline.
    let halves = MESSAGE.split_at(MESSAGE.len() / 2);
    let second = far.remote().offset(halves.0.len() as u64);
    // SAFETY: as in the RC trial.
    unsafe {
        srq.post_recv(&[arrival], 0)?;
        initiator.write_inline(halves.0, far.remote(), &to, Post::unsignalled(0))?;
        initiator.write_inline(halves.1, second, &to, Post::signalled(0))?;
        initiator.read(&[staged], far.remote(), &to, Post::signalled(0))?;
        await_completions(device, cq, 2)?;
        initiator.send(&[staged], &to, Post::signalled(0))?;
    }
    await_completions(device, cq, 2)?;
    Ok("a write, a read and a send")
}

fn ud(device: &Device, cq: &mut Cq, near: &Region) -> Result<&'static str> {
    let mut qp = cq.ud_qp(QKEY).build()?;
    let itself = qp.destination(&qp.address(), QKEY)?;
    // SAFETY: as in the RC trial.
    unsafe { qp.post_recv(&[near.sge(..)?], 0) }?;
    qp.send_inline(MESSAGE, &itself, Post::signalled(0))?;
    await_completions(device, cq, 2)?;
    Ok("a datagram")
}

fn await_completions(device: &Device, cq: &mut Cq, expected: usize) -> Result<()> {
    let (deadline, mut seen) = (Instant::now() + PATIENCE, 0);
    while seen < expected {
        if let Some(completion) = cq.poll()? {
            completion.result().map_err(|error| error.context(device))?;
            seen += 1;
        } else if Instant::now() > deadline {
            let text = format_args!("{seen} of {expected} completions came in {PATIENCE:?}");
            return Err(device.error(ErrorKind::TimedOut, text));
        } else if !device.drive() {
            std::thread::sleep(Duration::from_micros(100));
        }
    }
    Ok(())
}
