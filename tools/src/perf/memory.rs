//! The two kinds of buffer, with the calls that take each.

use std::borrow::Cow;
use std::ops::Deref;

use bellpull::{
    Access, AsyncWorker, Buffer, Completion, Context, Endpoint, Exposed, GpuBuffer, Match, Message,
    Payload, Pending, RemoteKey, Request, Worker,
};

use super::args::Memory;
use super::pattern;
use crate::outcome::Result;

/// Another is chosen by `CUDA_VISIBLE_DEVICES`.
const GPU: u32 = 0;
/// Messages this short go through the ring wherever they lie.
const SHORT: usize = 32 << 10;

/// Where a one-sided operation goes.
pub type Target<'a> = (Endpoint, &'a RemoteKey, u64);

pub trait Cargo: Payload + Send + Sized + 'static {
    type Exposed: Deref<Target = Exposed>;

    fn make(memory: Memory, context: &Context, len: usize) -> Result<Self>;
    fn expose(context: &Context, len: usize, access: Access) -> Result<Self::Exposed>;
    fn split(&mut self, at: usize) -> Result<Self>;
    /// Its bytes, if a short message may be sent from them as a slice.
    fn slice(&self) -> Option<&[u8]>;
    fn fill(&mut self, sequence: u64) -> Result<()>;
    fn set_last(&mut self, byte: u8) -> Result<()>;
    fn bytes(done: &Completion<Self>) -> Result<Cow<'_, [u8]>>;
    fn value(done: &Completion<Self>) -> Result<u64>;
    /// Whether it is in the host's memory, where a handler finds a short active message.
    const IS_HOST: bool;

    fn send(self, worker: &mut Worker, to: Endpoint, tag: u64) -> Request<Self>;
    fn send_active(self, worker: &mut Worker, to: Endpoint) -> Request<Self>;
    fn recv(self, worker: &mut Worker, what: Match) -> Request<Self>;
    fn recv_message(self, worker: &mut Worker, message: Message) -> Request<Self>;
    fn put(self, worker: &mut Worker, target: Target) -> Request<Self>;
    fn get(self, worker: &mut Worker, target: Target) -> Request<Self>;
    fn fetch_add(self, worker: &mut Worker, target: Target, add: u64) -> Request<Self>;
    fn compare_swap(self, worker: &mut Worker, target: Target, old: u64, new: u64)
    -> Request<Self>;

    /// With no tag, it is an active message.
    fn send_async(self, worker: &AsyncWorker, to: Endpoint, tag: Option<u64>) -> Pending<'_, Self>;
    fn recv_async(self, worker: &AsyncWorker, what: Match) -> Pending<'_, Self>;
    fn recv_message_async(self, worker: &AsyncWorker, message: Message) -> Pending<'_, Self>;
}

/// The calls of [`Cargo`], given the worker's names for them.
macro_rules! calls {
    ($send:ident, $active:ident, $recv:ident, $message:ident, $put:ident, $get:ident, $add:ident, $swap:ident) => {
        #[inline(always)]
        fn send(self, worker: &mut Worker, to: Endpoint, tag: u64) -> Request<Self> {
            worker.$send(to, tag, self)
        }

        #[inline(always)]
        fn send_active(self, worker: &mut Worker, to: Endpoint) -> Request<Self> {
            worker.$active(to, 0, &[], self)
        }

        #[inline(always)]
        fn recv(self, worker: &mut Worker, what: Match) -> Request<Self> {
            worker.$recv(what, self)
        }

        #[inline(always)]
        fn recv_message(self, worker: &mut Worker, message: Message) -> Request<Self> {
            worker.$message(message, self)
        }

        fn put(self, worker: &mut Worker, (to, key, offset): Target) -> Request<Self> {
            worker.$put(to, key, offset, self)
        }

        fn get(self, worker: &mut Worker, (to, key, offset): Target) -> Request<Self> {
            worker.$get(to, key, offset, self)
        }

        fn fetch_add(self, worker: &mut Worker, (to, key, at): Target, add: u64) -> Request<Self> {
            worker.$add(to, key, at, add, self)
        }

        fn compare_swap(
            self,
            worker: &mut Worker,
            to: Target,
            old: u64,
            new: u64,
        ) -> Request<Self> {
            worker.$swap(to.0, to.1, to.2, old, new, self)
        }

        fn send_async(
            self,
            worker: &AsyncWorker,
            to: Endpoint,
            tag: Option<u64>,
        ) -> Pending<'_, Self> {
            match tag {
                Some(tag) => worker.$send(to, tag, self),
                None => worker.$active(to, 0, &[], self),
            }
        }

        #[inline(always)]
        fn recv_async(self, worker: &AsyncWorker, what: Match) -> Pending<'_, Self> {
            worker.$recv(what, self)
        }

        fn recv_message_async(self, worker: &AsyncWorker, message: Message) -> Pending<'_, Self> {
            worker.$message(message, self)
        }
    };
}

impl Cargo for Buffer {
    type Exposed = Box<Exposed>;
    const IS_HOST: bool = true;

    fn make(memory: Memory, context: &Context, len: usize) -> Result<Self> {
        Ok(match memory {
            Memory::Pool if context.device().is_none() && len > SHORT => {
                context.alloc_shared(len)?
            }
            Memory::Pool => context.alloc(len)?,
            // Not zeros, which would all be the kernel's one shared page.
            _ => vec![1; len].into(),
        })
    }

    fn expose(context: &Context, len: usize, access: Access) -> Result<Self::Exposed> {
        Ok(context.expose(len, access)?.into())
    }

    fn split(&mut self, at: usize) -> Result<Self> {
        Ok(self.split_off(at)?)
    }

    #[inline(always)]
    fn slice(&self) -> Option<&[u8]> {
        Some(self)
    }

    fn fill(&mut self, sequence: u64) -> Result<()> {
        pattern::fill(self, sequence);
        Ok(())
    }

    fn set_last(&mut self, byte: u8) -> Result<()> {
        self.last_mut().into_iter().for_each(|last| *last = byte);
        Ok(())
    }

    fn bytes(done: &Completion) -> Result<Cow<'_, [u8]>> {
        Ok(done.bytes().into())
    }

    fn value(done: &Completion) -> Result<u64> {
        Ok(done.value())
    }

    calls!(
        send_buffer,
        send_active_buffer,
        recv,
        recv_message,
        put_buffer,
        get,
        fetch_add,
        compare_swap
    );
}

impl Cargo for GpuBuffer {
    type Exposed = bellpull::ExposedGpu;
    const IS_HOST: bool = false;

    fn make(_: Memory, _: &Context, len: usize) -> Result<Self> {
        Ok(Self::new(GPU, len)?)
    }

    fn expose(context: &Context, len: usize, access: Access) -> Result<Self::Exposed> {
        Ok(context.expose_gpu(Self::new(GPU, len)?, access)?)
    }

    fn split(&mut self, at: usize) -> Result<Self> {
        Ok(self.split_off(at)?)
    }

    fn slice(&self) -> Option<&[u8]> {
        None
    }

    fn fill(&mut self, sequence: u64) -> Result<()> {
        let mut bytes = vec![0; self.len()];
        pattern::fill(&mut bytes, sequence);
        Ok(self.write(0, &bytes)?)
    }

    fn set_last(&mut self, byte: u8) -> Result<()> {
        Ok(self.len().checked_sub(1).map_or(Ok(()), |last| self.write(last, &[byte]))?)
    }

    fn bytes(done: &Completion<Self>) -> Result<Cow<'_, [u8]>> {
        Ok(done.to_vec()?.into())
    }

    fn value(done: &Completion<Self>) -> Result<u64> {
        Ok(done.read_value()?)
    }

    calls!(
        send_gpu,
        send_active_gpu,
        recv_gpu,
        recv_message_gpu,
        put_gpu,
        get_gpu,
        fetch_add_gpu,
        compare_swap_gpu
    );
}

/// Fails at once if the memory cannot be had here.
pub fn check(memory: Memory) -> Result<()> {
    if memory == Memory::Cuda {
        bellpull::raw::gpu::Gpu::get(GPU)?;
    }
    Ok(())
}

/// The path that this side's GPU memory takes to a peer, and why.
pub fn gpu_route(memory: Memory, worker: &Worker, peer: Endpoint) -> Result<Option<String>> {
    let route = || Ok(worker.gpu_route(peer, &GpuBuffer::new(GPU, 1 << 20)?)?.to_string());
    (memory == Memory::Cuda).then(route).transpose()
}
