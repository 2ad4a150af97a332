//! Trying what a card claims. All traffic goes from a port to itself, and so stays in the card.

use std::time::{Duration, Instant};

use bellpull::raw::{Access, Cq, Device, Post, Region, UdQp};
use bellpull_driver::card::{Card, Doorbell};
use bellpull_driver::error::{Error, ErrorKind, Result};

use super::report::{DeviceReport, Transport};

const PATIENCE: Duration = Duration::from_secs(5);
const MESSAGE: &[u8] = b"a message that is too long to arrive in a completion entry of 128 bytes";
/// Each arrival has this much of a region to itself.
const SLOT: usize = 256;
const QKEY: u32 = 0x0be1_1001;

type Trial = fn(&Device) -> Result<&'static str>;
const TRIALS: [(&str, Trial); 2] = [("rc", rc), ("ud", ud)];

pub fn doorbells(report: &mut DeviceReport, card: &dyn Card) {
    for (kind, name) in [(Doorbell::BlueFlame, "blueflame"), (Doorbell::NonCached, "non-cached")] {
        match card.alloc_uar(kind).and_then(|page| card.destroy(page.object)) {
            Ok(()) => report.doorbells.push(name),
            Err(error) => report.findings.push(format!("No {name} doorbell: {error}")),
        }
    }
}

pub fn transports(device: Result<Device>) -> Vec<Transport> {
    let run = |(name, trial): (&'static str, Trial)| match device.clone().and_then(|d| trial(&d)) {
        Ok(done) => Transport { name, usable: true, reason: done.into() },
        Err(error) => Transport { name, usable: false, reason: error.to_string() },
    };
    TRIALS.map(run).into()
}

// In both trials the region is made first, so that it outlives the queues that use it.
fn rc(device: &Device) -> Result<&'static str> {
    let memory = device.alloc(3 * SLOT, Access::LOCAL.remote_read().remote_write())?;
    let slot = |nth: usize| memory.sge(nth * SLOT..nth * SLOT + MESSAGE.len());
    let (mut cq, mut srq) = (device.cq()?, device.srq()?);
    let (mut sender, mut receiver) = (cq.rc_qp().build()?, cq.rc_qp().srq(&srq).build()?);
    sender.connect(&receiver.address())?;
    receiver.connect(&sender.address())?;
    // SAFETY: the region outlives the queues, and is read only once all has completed.
    unsafe {
        srq.post_recv(&[slot(2)?], 0)?;
        sender.write_inline(MESSAGE, memory.remote(), Post::signalled(0))?;
        sender.read(&[slot(1)?], memory.remote(), Post::signalled(0))?;
        sender.send(&[slot(1)?], Post::signalled(0).fence())?;
    }
    await_completions(device, &mut cq, 4)?;
    check_arrival(device, &memory, 2 * SLOT)?;
    Ok("a write, a read and a send went round in loopback")
}

fn ud(device: &Device) -> Result<&'static str> {
    let memory = device.alloc(SLOT, Access::LOCAL)?;
    let mut cq = device.cq()?;
    let mut qp = cq.ud_qp(QKEY, 0)?;
    let itself = qp.destination(&qp.address(), QKEY)?;
    // SAFETY: as in the RC trial.
    unsafe { qp.post_recv(&[memory.sge(..)?], 0) }?;
    qp.send_inline(MESSAGE, &itself, Post::signalled(0))?;
    await_completions(device, &mut cq, 2)?;
    check_arrival(device, &memory, UdQp::HEADER)?;
    Ok("a datagram went round in loopback")
}

fn await_completions(device: &Device, cq: &mut Cq, expected: usize) -> Result<()> {
    let (deadline, mut seen) = (Instant::now() + PATIENCE, 0);
    while seen < expected {
        if let Some(completion) = cq.poll()? {
            completion.result()?;
            seen += 1;
        } else if Instant::now() > deadline {
            let text = format!("{device}: {seen} of {expected} completions came in {PATIENCE:?}");
            return Err(Error::new(ErrorKind::TimedOut, text));
        } else if !device.drive() {
            std::thread::sleep(Duration::from_micros(100));
        }
    }
    Ok(())
}

fn check_arrival(device: &Device, memory: &Region, offset: usize) -> Result<()> {
    let mut arrived = [0; MESSAGE.len()];
    memory.read(offset, &mut arrived)?;
    if arrived == MESSAGE {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Device, format!("{device}: the message arrived damaged")))
}
