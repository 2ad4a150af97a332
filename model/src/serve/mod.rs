//! Serves cards to a virtual machine over vfio-user: one socket a card, and one wire between them.

mod bench;
mod config;
mod function;
mod guest;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bellpull_driver::error::{Error, ErrorKind, Result};

use crate::{Builder, Fabric, Station};
use bench::Bench;
use function::Function;
use guest::Guest;

/// Cards that are being served. Dropping it removes their sockets; its threads last as long as the
/// process.
pub struct Server {
    sockets: Vec<PathBuf>,
    stations: Vec<Station>,
}

impl Server {
    /// Listens on each socket, and serves its card to one client after another.
    pub fn start(cards: Vec<(PathBuf, Builder)>) -> Result<Self> {
        let mut server = Self { sockets: Vec::new(), stations: Vec::new() };
        let (mut listeners, mut devices, fabric) = (Vec::new(), Vec::new(), Fabric::new());
        // Sockets first: a second server started by mistake must not replace the first one's pcap.
        for (socket, _) in &cards {
            listeners.push(function::listen(socket).map_err(|cause| unusable(socket, &cause))?);
            server.sockets.push(socket.clone());
        }
        for (_, card) in cards {
            let device = card.wire(&fabric).build_device(Box::new(Guest::default()))?;
            server.stations.push(device.station());
            devices.push(device);
        }
        let bench = Arc::new(Bench::new(devices));
        for (card, listener) in listeners.into_iter().enumerate() {
            let mut function = Function::new(bench.clone(), card);
            spawn("vfio-user", move || function.serve(&listener))?;
        }
        spawn("cards", move || bench.run())?;
        Ok(server)
    }

    /// Each card's addresses, in the order of the sockets.
    pub fn stations(&self) -> &[Station] {
        &self.stations
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        for socket in &self.sockets {
            _ = std::fs::remove_file(socket);
        }
    }
}

fn unusable(socket: &Path, cause: &std::io::Error) -> Error {
    let advice = match cause.kind() {
        std::io::ErrorKind::AddrInUse => "; remove that file if no server uses it",
        _ => "",
    };
    Error::new(ErrorKind::InvalidInput, format!("cannot listen on {socket:?}: {cause}{advice}"))
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let thread = std::thread::Builder::new().name(name.into()).spawn(work);
    let failed =
        |cause| Error::new(ErrorKind::Exhausted, format!("cannot start a thread: {cause}"));
    thread.map(drop).map_err(failed)
}
