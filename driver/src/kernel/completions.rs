//! A completion channel: the descriptor on which the kernel reports that an armed CQ has fired.

use std::any::Any;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::Mutex;

use zerocopy::IntoBytes;

use super::abi::{CompletionEvent, CreateChannel, CreateChannelAnswer, write_command};
use super::channel::{Channel, Handle};
use super::context::adopt;
use crate::card::EventChannel;
use crate::error::{Error, ErrorKind, Result};
use crate::host::lock;

#[derive(Debug)]
pub(super) struct CompletionChannel {
    file: File,
    /// The cookie that each queue's events carry, and the queue's number.
    queues: Mutex<Vec<(u64, u32)>>,
    arming_page: Option<NonNull<u8>>,
}

// SAFETY: the pointer is only passed on, and any thread may store to a doorbell page.
unsafe impl Send for CompletionChannel {}
// SAFETY: as above.
unsafe impl Sync for CompletionChannel {}

impl CompletionChannel {
    pub fn open(channel: &Channel, arming_page: Option<NonNull<u8>>) -> io::Result<Self> {
        let (CreateChannelAnswer { fd }, ()) =
            channel.command(write_command::CREATE_COMP_CHANNEL, &CreateChannel::default(), &())?;
        // SAFETY: the kernel has just made this descriptor for us.
        Ok(Self { file: unsafe { adopt(fd) }?, queues: Mutex::default(), arming_page })
    }

    pub fn of(channel: &dyn EventChannel) -> Result<&Self> {
        let foreign = || Error::new(ErrorKind::InvalidInput, "the event channel is another card's");
        (channel as &dyn Any).downcast_ref().ok_or_else(foreign)
    }

    pub fn handle(&self) -> Handle {
        self.file.as_raw_fd() as Handle
    }

    /// The kernel drops the events of a queue that is destroyed, so none need be taken out.
    pub fn add(&self, cookie: u64, cqn: u32) {
        let mut queues = lock(&self.queues);
        queues.retain(|&(_, other)| other != cqn);
        queues.push((cookie, cqn));
    }
}

impl EventChannel for CompletionChannel {
    fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        Ok(self.file.as_fd())
    }

    fn drain(&self, fired: &mut dyn FnMut(u32)) {
        let queues = lock(&self.queues);
        let mut event = CompletionEvent::default();
        // A read gives one event, and each queue has at most one.
        for _ in 0..queues.len() {
            if (&self.file).read_exact(event.as_mut_bytes()).is_err() {
                return;
            }
            queues.iter().filter(|queue| queue.0 == event.cq_handle).for_each(|it| fired(it.1));
        }
    }

    fn arming_page(&self) -> Option<NonNull<u8>> {
        self.arming_page
    }
}
