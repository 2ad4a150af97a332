//! Tagged messages, active messages and one-sided operations: over ConnectX cards with no kernel on
//! the data path, and over shared memory and TCP.
//!
//! A [`Context`] has the settings, and the card if there is one. Each thread that communicates has
//! a [`Worker`], which listens and connects, sends and receives, and makes progress only when it is
//! called. An [`Endpoint`] names one of its connections, and a [`Request`] one of its operations.
//! In async code, an [`AsyncWorker`] has the same calls as futures.
//!
//! | memory | calls | copies |
//! |---|---|---|
//! | `&[u8]` | [`Worker::send`], [`Worker::try_send`] | once, before the call returns |
//! | [`Buffer`] | [`Worker::send_buffer`], [`Worker::recv`] | none above 8 KiB; the buffer comes back with the result |
//! | `GpuBuffer`, with the feature `cuda` | `Worker::send_gpu`, `Worker::recv_gpu` | none with GPUDirect; else through pinned memory |
//! | pointers | [`Buffer::from_raw_parts`], and the queues in [`raw`] | none; the caller keeps the contract |
//!
//! Messages from one endpoint are matched in the order in which they were sent.

mod address;
mod buffer;
mod card;
mod context;
mod counters;
mod endpoint;
mod exposed;
#[doc(hidden)]
#[allow(missing_docs)]
pub mod fuzz;
#[cfg_attr(not(feature = "cuda"), path = "gpu/absent.rs")]
mod gpu;
mod logic;
mod mailbox;
mod meeting;
mod message;
mod protocol;
mod request;
mod route;
#[doc(hidden)]
#[allow(missing_docs)]
pub mod settings;
mod transport;
mod worker;

pub use address::Address;
#[doc(inline)]
pub use bellpull_provider as raw;
pub use bellpull_provider::{Access, Error, ErrorKind, Result};
pub use buffer::Buffer;
pub use context::{Context, ContextBuilder};
pub use counters::Counters;
pub use endpoint::{Endpoint, State};
#[cfg(feature = "cuda")]
pub use exposed::ExposedGpu;
pub use exposed::{Exposed, RemoteKey};
#[cfg(feature = "cuda")]
pub use gpu::{GpuBuffer, GpuPath, GpuRoute};
pub use mailbox::Waker;
pub use meeting::Listener;
pub use message::{Active, Match, Message};
pub use request::{Completion, Failure, Payload, Request};
pub use route::{Route, Transport};
pub use worker::{ActiveMessage, AsyncWorker, Pending, View, Worker};
