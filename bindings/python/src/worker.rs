//! The calls that the Python classes are made of.

use std::collections::BTreeMap;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use bellpull::{AsyncWorker, Endpoint, State};
use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::errors::{closed, exception, exception_on, is_freed, timed_out};
use crate::memory::{Memory, Use, release};
use crate::op::{Op, Value};
use crate::settings;
use crate::shared::Shared;
use crate::transfer::{self, Wanted};

/// The name of a connection.
#[pyclass(frozen, eq, hash, module = "bellpull._native")]
#[derive(PartialEq, Eq, Hash)]
pub struct Peer(pub Endpoint);

#[pymethods]
impl Peer {
    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }
}

fn look_up(address: &str) -> PyResult<Vec<SocketAddr>> {
    address.to_socket_addrs().map(Vec::from_iter).map_err(|error| match error.kind() {
        std::io::ErrorKind::InvalidInput => {
            PyValueError::new_err(format!("{address:?} is not HOST:PORT ({error})"))
        }
        _ => PyOSError::new_err(format!("looking up {address:?}: {error}")),
    })
}

/// The numeric addresses of `HOST:PORT`.
#[pyfunction]
pub fn resolve(py: Python<'_>, address: &str) -> PyResult<Vec<String>> {
    Ok(py.detach(|| look_up(address))?.iter().map(SocketAddr::to_string).collect())
}

/// Every endpoint is watched, so that Python can ask whether it has ended.
fn opened(worker: &AsyncWorker, endpoint: bellpull::Result<Endpoint>) -> PyResult<Value> {
    let endpoint = endpoint.map_err(exception)?;
    // One that has ended already still has its messages.
    let _ = worker.watch(endpoint, true);
    Ok(Value::Peer(endpoint))
}

fn wanted(source: Option<&Peer>, tag: u64, mask: u64) -> Wanted {
    Wanted { source: source.map(|peer| peer.0), tag: tag & mask, mask }
}

/// A worker.
#[pyclass(frozen, module = "bellpull._native")]
pub struct Core(Arc<Shared>);

#[pymethods]
impl Core {
    #[new]
    fn new(settings: &Bound<'_, PyDict>) -> PyResult<Self> {
        Shared::new(settings.py(), &settings::open(settings)?).map(Self)
    }

    /// Another worker of the same context.
    fn sibling(&self, py: Python<'_>) -> PyResult<Self> {
        let context = self.0.call(py, |worker| Ok(worker.context().clone()))?;
        Shared::new(py, &context).map(Self)
    }

    fn listen(&self, py: Python<'_>, address: &str) -> PyResult<Door> {
        py.detach(|| {
            let addresses = look_up(address)?;
            let mut open = self.0.lock()?;
            let listener = open.engine.worker.listen(&addresses[..]).map_err(exception)?;
            let (id, address) = (open.next_id(), listener.local_addr().to_string());
            open.listeners.insert(id, Arc::new(listener));
            Ok(Door { shared: self.0.clone(), id, address })
        })
    }

    /// It takes the numeric addresses of one listener.
    fn connect(&self, addresses: Vec<String>) -> PyResult<Op> {
        let addresses = addresses.iter().map(|it| it.parse()).collect::<Result<Vec<_>, _>>();
        let addresses: Vec<SocketAddr> = addresses?;
        Op::new(&self.0, None, async move |engine, signal| {
            let connected = signal.unless_stopped(engine.worker.connect(&addresses[..])).await;
            opened(&engine.worker, connected.ok_or_else(|| timed_out("it did not connect"))?)
        })
    }

    fn send(&self, to: &Peer, tag: u64, data: &Bound<'_, PyAny>) -> PyResult<Op> {
        let (to, memory) = (to.0, Memory::of(data, Use::Source)?);
        Op::new(&self.0, None, async move |engine, signal| {
            transfer::send(&engine.worker, &signal, to, tag, memory).await
        })
        .inspect_err(|_| release(data.py()))
    }

    /// Starts to send each of `parts`, and forgets them. The worker keeps them until they have left.
    fn post(
        &self,
        py: Python<'_>,
        to: &Peer,
        tag: u64,
        parts: Vec<Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        let parts = parts.iter().map(|part| Memory::of(part, Use::Source));
        let parts = parts.collect::<PyResult<Vec<_>>>()?;
        self.0.call(py, |worker| match worker.state(to.0) {
            Ok(State::Open) => {
                parts.into_iter().for_each(|part| transfer::post(worker, to.0, tag, part));
                Ok(())
            }
            Ok(_) => Err(closed("endpoint")),
            Err(error) => Err(exception_on(worker, Some(to.0), error)),
        })
    }

    #[pyo3(signature = (source, tag, mask))]
    fn recv(&self, source: Option<&Peer>, tag: u64, mask: u64) -> PyResult<Op> {
        let wanted = wanted(source, tag, mask);
        Op::new(&self.0, None, async move |engine, signal| {
            transfer::recv(&engine, &signal, wanted).await
        })
    }

    #[pyo3(signature = (source, tag, mask, buffer))]
    fn recv_into(
        &self,
        source: Option<&Peer>,
        tag: u64,
        mask: u64,
        buffer: &Bound<'_, PyAny>,
    ) -> PyResult<Op> {
        let (wanted, memory) = (wanted(source, tag, mask), Memory::of(buffer, Use::Target)?);
        Op::new(&self.0, None, async move |engine, signal| {
            transfer::recv_into(&engine.worker, &signal, wanted, memory).await
        })
        .inspect_err(|_| release(buffer.py()))
    }

    fn flush(&self, peer: &Peer) -> PyResult<Op> {
        let endpoint = peer.0;
        Op::new(&self.0, None, async move |engine, signal| {
            let flushed = signal.unless_stopped(engine.worker.flush(endpoint)).await;
            let flushed = flushed.ok_or_else(|| timed_out("not all that was sent arrived"))?;
            flushed.map_err(|error| exception_on(&engine.worker, Some(endpoint), error))?;
            Ok(Value::Nothing)
        })
    }

    /// Once it has started, the close goes on whatever becomes of the operation. `None` if there is
    /// no worker any more.
    fn close_endpoint(&self, peer: &Peer) -> Option<Op> {
        let endpoint = peer.0;
        let op = Op::new(&self.0, None, async move |engine, signal| {
            if is_freed(&engine.worker, endpoint) {
                return Ok(Value::Nothing);
            }
            match signal.unless_stopped(engine.worker.close(endpoint)).await {
                // Any other caller has had the outcome.
                Some(Err(error)) if error.kind() != bellpull::ErrorKind::InvalidInput => {
                    Err(exception(error))
                }
                _ => Ok(Value::Nothing),
            }
        });
        op.ok()
    }

    fn is_open(&self, py: Python<'_>, peer: &Peer) -> bool {
        self.0.call(py, |worker| Ok(worker.state(peer.0) == Ok(State::Open))).unwrap_or(false)
    }

    fn transport(&self, py: Python<'_>, peer: &Peer) -> PyResult<String> {
        self.0.call(py, |worker| {
            let route = worker.route(peer.0).map_err(|it| exception_on(worker, Some(peer.0), it));
            Ok(route?.transport().to_string())
        })
    }

    /// An endpoint's, or the whole worker's.
    #[pyo3(signature = (peer))]
    fn counters(
        &self,
        py: Python<'_>,
        peer: Option<&Peer>,
    ) -> PyResult<BTreeMap<&'static str, u64>> {
        let endpoint = peer.map(|peer| peer.0);
        self.0.call(py, |worker| {
            let counters =
                endpoint.map_or_else(|| Ok(worker.counters()), |it| worker.endpoint_counters(it));
            Ok(counters.map_err(|error| exception_on(worker, endpoint, error))?.iter().collect())
        })
    }

    fn close(&self, py: Python<'_>) {
        py.detach(|| self.0.close());
        release(py);
    }
}

/// A listener. Its worker owns the socket, so that closing either frees the address.
#[pyclass(frozen, module = "bellpull._native")]
pub struct Door {
    shared: Arc<Shared>,
    id: u64,
    #[pyo3(get)]
    address: String,
}

#[pymethods]
impl Door {
    fn accept(&self) -> PyResult<Op> {
        let listener = self.shared.lock()?.listeners.get(&self.id).cloned();
        let listener = listener.ok_or_else(|| closed("listener"))?;
        Op::new(&self.shared, Some(self.id), async move |engine, signal| {
            let accepted = signal.unless_stopped(engine.worker.accept(&listener)).await;
            opened(&engine.worker, accepted.ok_or_else(|| timed_out("no one connected"))?)
        })
    }

    fn close(&self, py: Python<'_>) {
        py.detach(|| self.shared.close_listener(self.id));
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        // An accept's future never takes the GIL.
        self.shared.close_listener(self.id);
    }
}
