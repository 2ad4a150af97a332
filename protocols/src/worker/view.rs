//! Reading a message where its sender has it.

use std::fmt;
use std::marker::PhantomData;
use std::ptr::NonNull;

use crate::transport::stream::{Range, copy};
use crate::{Error, ErrorKind, Message, Result, Worker};

/// The bytes of a [`Message`] in the sender's own memory, from [`Worker::view`].
///
/// They can be read for as long as the view lives, but another process owns them. A sound sender
/// leaves them alone until the message is dropped, or until its connection ends.
pub struct View<'a> {
    range: Range,
    len: usize,
    message: PhantomData<&'a Message>,
}

impl Worker {
    /// Gives a message's bytes with no copy at all. That takes a message that is too long for
    /// `try_send`, and was sent through shared memory from
    /// [`Context::alloc_shared`](crate::Context::alloc_shared). For any other, or once the sender
    /// has given the connection up, use [`recv_message`](Self::recv_message).
    ///
    /// Dropping the message ends its send, at this worker's next progress. If a second call still
    /// gives a view, the sender had not given up while the first was read.
    pub fn view<'a>(&mut self, message: &'a Message) -> Option<View<'a>> {
        let range = self.protocol.range_of_message(message)?;
        Some(View { range, len: message.len(), message: PhantomData })
    }
}

impl View<'_> {
    /// Where the bytes are, read-only. A slice may be made of them only if the sender is trusted
    /// not to write to them meanwhile.
    pub fn as_ptr(&self) -> NonNull<[u8]> {
        let start = NonNull::new(self.range.as_ptr().cast_mut()).unwrap_or(NonNull::dangling());
        NonNull::slice_from_raw_parts(start, self.len)
    }

    /// Fills `into` with the bytes from `offset` on.
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        if offset.checked_add(into.len()).is_none_or(|end| end > self.len) {
            let text =
                format!("{} bytes at {offset} are beyond a message of {}", into.len(), self.len);
            return Err(Error::new(ErrorKind::InvalidInput, text));
        }
        // SAFETY: the range is mapped, and `into` is not in it, being writable.
        unsafe { copy(into.as_mut_ptr(), self.range.as_ptr().add(offset), into.len()) };
        Ok(())
    }
}

impl fmt::Debug for View<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "View({} bytes)", self.len)
    }
}
