//! Sends and receives, as futures that lose no message when they are stopped.

use std::future::poll_fn;
use std::sync::Arc;

use bellpull::{AsyncWorker, Buffer, Endpoint, ErrorKind, Match, Payload, Pending};
use pyo3::prelude::*;

use crate::errors::{closed, exception_on, timed_out};
use crate::memory::{self, Memory};
use crate::op::Value;
use crate::shared::Engine;
use crate::signal::Signal;

/// Up to here, copying a message into its `bytes` costs less than taking the GIL to make that first.
const SHORT: usize = 32 << 10;

/// Which messages a receive takes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Wanted {
    pub source: Option<Endpoint>,
    pub tag: u64,
    pub mask: u64,
}

impl From<Wanted> for Match {
    fn from(Wanted { source, tag, mask }: Wanted) -> Self {
        let any = Match::tag(tag).mask(mask);
        source.map_or(any, |source| any.source(source))
    }
}

fn nothing_came() -> PyErr {
    timed_out("no message came")
}

pub async fn send(
    worker: &AsyncWorker,
    signal: &Signal,
    to: Endpoint,
    tag: u64,
    memory: Memory,
) -> PyResult<Value> {
    let sent = match memory {
        Memory::Host(buffer) => finish_send(signal, worker.send_buffer(to, tag, buffer)).await,
        Memory::Gpu(buffer) => finish_send(signal, worker.send_gpu(to, tag, buffer)).await,
    };
    sent.map(|()| Value::Nothing).map_err(|error| match error.kind() {
        ErrorKind::Cancelled => timed_out("the message was not sent: the peer did not take it"),
        _ => exception_on(worker, Some(to), error),
    })
}

async fn finish_send<B: Payload>(
    signal: &Signal,
    mut pending: Pending<'_, B>,
) -> bellpull::Result<()> {
    signal.give_way().await;
    let result = match signal.unless_stopped(&mut pending).await {
        Some(result) => result,
        None => {
            pending.cancel();
            pending.await
        }
    };
    Ok(result.map(drop)?)
}

/// Starts a send that nobody waits for.
pub fn post(worker: &AsyncWorker, to: Endpoint, tag: u64, memory: Memory) {
    match memory {
        Memory::Host(buffer) => drop(worker.send_buffer(to, tag, buffer)),
        Memory::Gpu(buffer) => drop(worker.send_gpu(to, tag, buffer)),
    }
}

pub async fn recv_into(
    worker: &AsyncWorker,
    signal: &Signal,
    wanted: Wanted,
    memory: Memory,
) -> PyResult<Value> {
    let received = match memory {
        Memory::Host(buffer) => finish_recv(signal, worker.recv(wanted, buffer)).await,
        Memory::Gpu(buffer) => finish_recv(signal, worker.recv_gpu(wanted, buffer)).await,
    };
    received.ok_or_else(nothing_came)?.map_err(|error| exception_on(worker, wanted.source, error))
}

/// `None` if it was stopped. Dropping `pending` then puts back whatever message it had taken.
async fn finish_recv<B: Payload>(
    signal: &Signal,
    mut pending: Pending<'_, B>,
) -> Option<bellpull::Result<Value>> {
    signal.give_way().await;
    let mut result = signal.unless_stopped(&mut pending).await;
    if result.is_none() && !pending.cancel() {
        result = signal.unless_interrupted(&mut pending).await;
        if result.is_none() {
            // The caller is free to write to its buffer, so the message cannot wait there.
            poll_fn(|task| pending.poll_keep_copy(task)).await;
        }
    }
    Some(result?.map(|it| Value::Filled(it.peer(), it.tag(), it.len())).map_err(Into::into))
}

/// Receives into new `bytes` of the message's length.
pub async fn recv(engine: &Engine, signal: &Arc<Signal>, wanted: Wanted) -> PyResult<Value> {
    let Engine { worker, lines } = engine;
    let failed = |error| exception_on(worker, wanted.source, error);
    let place = lines.join(wanted, signal);
    signal.give_way().await;
    let next = async {
        place.until_first().await;
        worker.next_message(wanted).await
    };
    let message = signal.unless_stopped(next).await.ok_or_else(nothing_came)?.map_err(failed)?;
    let (buffer, bytes) = match message.len() {
        len @ ..=SHORT => (Buffer::new(len), None),
        len => Python::try_attach(|py| memory::new_bytes(py, len))
            .unwrap_or_else(|| Err(closed("interpreter")))
            .map(|(buffer, bytes)| (buffer, Some(bytes)))?,
    };
    let pending = worker.recv_message(message, buffer);
    drop(place);
    let received = signal.unless_interrupted(pending).await.ok_or_else(nothing_came)?;
    let received = received.map_err(|failure| failed(failure.into()))?;
    Ok(match bytes {
        None => Value::Short(received),
        Some(bytes) => Value::Long(received.peer(), received.tag(), bytes),
    })
}
