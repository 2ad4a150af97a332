//! A connection over TCP. A message leaves at once, unless it follows others so closely that a
//! system call for each would hold the sender back. Those gather until there are enough, or until
//! the worker's next poll, or for about a millisecond, when the helper thread sends them.

use std::io;
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::libc;
use socket2::Socket;

use super::output::Output;
use crate::context::Helper;
use crate::logic::frame::HEADER;
use crate::logic::record::{Kind, WORD, Word};
use crate::mailbox::lock;

/// This many sends go at once even in a burst, where each is within `CLOSE` of the last.
const PROMPT: u8 = 3;
const CLOSE: Duration = Duration::from_micros(5);
/// A batch leaves when it has this many bytes. A record that would take it there is not copied.
const BATCH: usize = 128 << 10;
const DIRECT: usize = 16 << 10;
/// No more is taken while this much waits for the socket.
const MAX_UNSENT: usize = 256 << 10;
/// The most data in one long record.
const MAX_BULK: usize = (1 << 20) - 4096;
/// From Linux's `tcp.h`, since 6.15.
const TCP_RTO_MAX_MS: libc::c_int = 44;

/// The front of Linux's `struct tcp_info`.
#[derive(Default)]
#[repr(C)]
struct Info {
    _before: [u8; 3],
    probes: u8,
    _between: [u32; 5],
    unacked: u32,
    _counts: [u32; 4],
    last_data_sent: u32,
    _times: [u32; 2],
    last_ack_recv: u32,
    _metrics: [u32; 10],
    total_retrans: u32,
}

pub struct Tcp {
    pub socket: Arc<Socket>,
    output: Arc<Mutex<Output>>,
    helper: Option<Arc<Helper>>,
    /// The latest sends that each came close behind the one before.
    streak: u8,
    last_send: Option<Instant>,
    /// The start of a record whose rest has not come.
    pub partial: Vec<u8>,
    /// The token of a data frame that is coming, and how many of its bytes are yet to.
    pub bulk: Option<(u32, usize)>,
    /// The worker's epoll set also waits for room.
    pub watches_room: bool,
}

impl Tcp {
    pub fn new(stream: TcpStream, helper: Option<Arc<Helper>>) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        let ends = stream.local_addr().and_then(|ours| Ok((ours.ip(), stream.peer_addr()?.ip())));
        let socket = Arc::new(Socket::from(stream));
        // Within one host nothing congests, and the plainest algorithm costs least. All may have it.
        if ends.is_ok_and(|(ours, theirs)| ours == theirs || theirs.is_loopback()) {
            let _ = socket.set_tcp_congestion(b"reno");
        }
        // It keeps the probes of a full window a second apart. Older kernels let them drift to minutes.
        let second: libc::c_int = 1000;
        // SAFETY: the option is an int.
        unsafe {
            libc::setsockopt(
                socket.as_raw_fd(),
                libc::IPPROTO_TCP,
                TCP_RTO_MAX_MS,
                (&raw const second).cast(),
                4,
            )
        };
        let output = Arc::new(Mutex::new(Output::new(socket.clone())));
        let (partial, bulk) = Default::default();
        Ok(Self {
            socket,
            output,
            helper,
            streak: 0,
            last_send: None,
            partial,
            bulk,
            watches_room: false,
        })
    }

    /// Sends a record, or keeps a copy. `None` if too much waits; else whether some of it does.
    #[inline]
    pub fn send(&mut self, kind: Kind, asks: bool, [a, b, c]: [&[u8]; 3]) -> Option<bool> {
        let (len, mut output) = (a.len() + b.len() + c.len(), lock(&self.output));
        if output.unsent() >= MAX_UNSENT && !(output.flush() && output.unsent() < MAX_UNSENT) {
            return None;
        }
        let parts = [&Word::new(kind, len, asks).to_bytes()[..], a, b, c];
        let is_empty = output.unsent() == 0;
        if is_empty {
            let is_close = self.last_send.is_some_and(|last| last.elapsed() < CLOSE);
            self.streak = if is_close { self.streak.saturating_add(1) } else { 0 };
        }
        let may_wait = !is_empty || (self.streak >= PROMPT && self.helper.is_some());
        if may_wait && !asks && output.unsent() + WORD + len < BATCH && len < 4 * DIRECT {
            output.append(&parts);
        } else {
            if len < DIRECT {
                output.append(&parts);
                output.flush();
            } else {
                output.send(&parts);
            }
            self.last_send = Some(Instant::now());
        }
        let is_left = output.unsent() > 0;
        if let Some(helper) = self.helper.as_ref().filter(|_| is_left && output.invite()) {
            drop(output);
            helper.flush_soon(self.output.clone());
        }
        Some(is_left)
    }

    /// Sends the next bytes of a large message, straight from `data`. Returns how many.
    pub fn send_bulk(&mut self, header: &[u8; HEADER], data: &[u8]) -> usize {
        let mut output = lock(&self.output);
        if output.owed == 0 {
            let len = data.len().min(MAX_BULK);
            output.promise(&[&Word::new(Kind::Frame, HEADER + len, false).to_bytes(), header], len);
        }
        output.pay(data)
    }

    pub fn abandon_bulk(&mut self) {
        lock(&self.output).default_on_promise();
    }

    pub fn has_room(&self) -> bool {
        lock(&self.output).unsent() < MAX_UNSENT
    }

    /// Sends what waits, which ends a burst. Says whether anything left, and whether anything still
    /// waits.
    pub fn flush(&mut self) -> (bool, bool) {
        self.streak = 0;
        let mut output = lock(&self.output);
        (output.flush(), output.unsent() + output.owed > 0)
    }

    /// Reads into `first`, and then into `second`.
    ///
    /// # Safety
    /// `first` must be bytes that nothing refers to.
    pub unsafe fn read(&mut self, first: *mut [u8], second: &mut [u8]) -> io::Result<usize> {
        // A worker that polls between its sends is not in a burst.
        self.streak = 0;
        let socket = self.socket.as_raw_fd();
        let parts =
            [first, second].map(|part| libc::iovec { iov_base: part.cast(), iov_len: part.len() });
        // SAFETY: both ranges are ours to write.
        let len = unsafe {
            match first.is_empty() {
                true => libc::recv(socket, parts[1].iov_base, parts[1].iov_len, 0),
                false => libc::readv(socket, parts.as_ptr(), 2),
            }
        };
        usize::try_from(len).map_err(|_| io::Error::last_os_error())
    }

    /// Whether the peer's kernel has acknowledged all that was sent.
    pub fn is_acknowledged(&self) -> bool {
        let (output, mut queued) = (lock(&self.output), -1 as libc::c_int);
        // SAFETY: the request writes an int.
        unsafe { libc::ioctl(self.socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut queued) };
        queued == 0 && output.unsent() + output.owed == 0 && output.failure.is_none()
    }

    fn info(&self) -> Info {
        let (mut info, mut len) = (Info::default(), size_of::<Info>() as libc::socklen_t);
        // SAFETY: the kernel writes at most `len` bytes. If it fails, the peer is taken to live.
        unsafe {
            libc::getsockopt(
                self.socket.as_raw_fd(),
                libc::IPPROTO_TCP,
                libc::TCP_INFO,
                (&raw mut info).cast(),
                &raw mut len,
            )
        };
        info
    }

    /// The segments that the kernel has sent again.
    pub fn retransmits(&self) -> u32 {
        self.info().total_retrans
    }

    /// Whether the peer's kernel has acknowledged something `lately`, and whether it owes an answer.
    pub fn pulse(&self, lately: Duration) -> (bool, bool) {
        let info = self.info();
        // A kernel whose window is full answers what it drops, but only twice a second if it is a
        // probe.
        let is_unanswered = info.unacked > 0 && info.last_ack_recv > info.last_data_sent;
        (u128::from(info.last_ack_recv) <= lately.as_millis(), is_unanswered || info.probes > 1)
    }

    /// Sends what it can, and takes the socket from the helper. Returns why sending failed, if it did.
    pub fn close(&mut self) -> Option<io::Error> {
        let mut output = lock(&self.output);
        output.flush();
        output.socket = None;
        output.failure.take()
    }
}

#[cfg(target_env = "gnu")]
#[test]
fn the_fields_of_tcp_info_are_where_libc_has_them() {
    use std::mem::offset_of;
    assert_eq!(
        [
            offset_of!(Info, probes),
            offset_of!(Info, unacked),
            offset_of!(Info, last_data_sent),
            offset_of!(Info, last_ack_recv),
            offset_of!(Info, total_retrans)
        ],
        [
            offset_of!(libc::tcp_info, tcpi_probes),
            offset_of!(libc::tcp_info, tcpi_unacked),
            offset_of!(libc::tcp_info, tcpi_last_data_sent),
            offset_of!(libc::tcp_info, tcpi_last_ack_recv),
            offset_of!(libc::tcp_info, tcpi_total_retrans)
        ]
    );
}
