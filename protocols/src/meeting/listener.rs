//! A listening socket.

use std::fmt;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use socket2::{Domain, Socket, Type};

use crate::{Error, Result};

/// A socket address on which a worker takes connections, from
/// [`Worker::listen`](crate::Worker::listen). Dropping it frees the address; the endpoints that
/// came through it stay open.
#[must_use = "dropping a listener closes its socket"]
pub struct Listener {
    pub(super) socket: Arc<TcpListener>,
    address: SocketAddr,
}

impl Listener {
    /// Binds the first of the addresses that can be bound. There must be at least one.
    pub(super) fn bind(addresses: &[SocketAddr]) -> Result<Self> {
        let (address, rest) = (addresses[0], &addresses[1..]);
        Self::bind_one(address).or_else(|error| {
            let error_kind = error.kind();
            // The host's other address would hide that this one is taken.
            if !rest.is_empty() && error_kind != io::ErrorKind::AddrInUse {
                return Self::bind(rest);
            }
            let error = Error::io(format_args!("listening on {address}"), &error);
            Err(match error_kind {
                io::ErrorKind::AddrInUse => {
                    error.hint("Another program has the port; port 0 takes a free one")
                }
                io::ErrorKind::AddrNotAvailable => error.hint("It is not an address of this host"),
                _ => error,
            })
        })
    }

    fn bind_one(address: SocketAddr) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        socket.listen(4096)?;
        let socket = TcpListener::from(socket);
        Ok(Self { address: socket.local_addr()?, socket: Arc::new(socket) })
    }

    /// The address that peers connect to, with the port that was chosen if 0 was asked for.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Listener({})", self.address)
    }
}
