//! A context's settings.

use std::sync::Arc;
use std::time::Duration;

use bellpull_provider::{Device, DeviceBuilder};

use super::{Context, Embedded, Helper, Shared};
use crate::logic::credits::MIN_WINDOW;
use crate::{Error, ErrorKind, Result, endpoint};

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub receive_window: usize,
    pub send_backlog: usize,
    pub max_endpoints: usize,
    pub connect_timeout: Duration,
    pub close_timeout: Duration,
    pub send_timeout: Duration,
}

/// Settings for a [`Context`] and all its workers.
#[derive(Clone, Debug)]
#[must_use]
pub struct ContextBuilder {
    device: Option<String>,
    pub(super) queues: DeviceBuilder,
    settings: Settings,
    helper: bool,
    helper_cpu: Option<usize>,
    #[cfg(feature = "model")]
    pub(super) model: super::model::Options,
}

impl Default for ContextBuilder {
    fn default() -> Self {
        Self {
            device: None,
            queues: DeviceBuilder::default(),
            settings: Settings {
                receive_window: 4 << 20,
                send_backlog: 16 << 20,
                max_endpoints: 4096,
                connect_timeout: Duration::from_secs(10),
                close_timeout: Duration::from_secs(5),
                send_timeout: Duration::from_secs(10),
            },
            helper: true,
            helper_cpu: None,
            #[cfg(feature = "model")]
            model: super::model::Options::default(),
        }
    }
}

impl ContextBuilder {
    /// The card, named as for [`Context::open`]. By default it is the first with an active port.
    pub fn device(mut self, name: impl Into<String>) -> Self {
        self.device = Some(name.into());
        self
    }

    /// The settings of the port and the queues: address, partition, traffic class, ring sizes.
    pub fn device_settings(mut self, settings: DeviceBuilder) -> Self {
        self.queues = settings;
        self
    }

    /// How far each peer may run ahead of our receives, which bounds the memory that its messages
    /// take here: 4 MiB by default, from 32 KiB to 1 TiB. A message counts as its bytes plus 128,
    /// or as 4 KiB if it is large and waits at the sender. A receive cannot reach a message that
    /// is more than a window behind others that no one receives.
    pub fn receive_window(mut self, bytes: usize) -> Self {
        self.settings.receive_window = bytes;
        self
    }

    /// How many bytes [`Worker::send`](crate::Worker::send) may hold in copies for one endpoint
    /// before it waits: 16 MiB by default. A longer message may go when there is no other.
    pub fn send_backlog(mut self, bytes: usize) -> Self {
        self.settings.send_backlog = bytes;
        self
    }

    /// The most endpoints in one worker, counting those not yet accepted and those that have
    /// ended but were not closed: 4,096 by default, and at most 2^24.
    pub fn max_endpoints(mut self, count: usize) -> Self {
        self.settings.max_endpoints = count;
        self
    }

    /// How long a connection may take to open: 10 s by default.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.settings.connect_timeout = timeout;
        self
    }

    /// How long a close may take to deliver what was sent: 5 s by default.
    pub fn close_timeout(mut self, timeout: Duration) -> Self {
        self.settings.close_timeout = timeout;
        self
    }

    /// How long [`Worker::send`](crate::Worker::send) waits for room in a full backlog: 10 s by
    /// default.
    pub fn send_timeout(mut self, timeout: Duration) -> Self {
        self.settings.send_timeout = timeout;
        self
    }

    /// Whether the context has its one thread, which sleeps. Without it, each
    /// [`progress`](crate::Worker::progress) reads the clock, a worker that listens makes a system
    /// call every millisecond, setting up a connection can block a poll for a second, and the
    /// model stands still while no worker polls.
    pub fn helper_thread(mut self, on: bool) -> Self {
        self.helper = on;
        self
    }

    /// Pins the helper thread to this processor.
    pub fn helper_cpu(mut self, cpu: usize) -> Self {
        self.helper_cpu = Some(cpu);
        self
    }

    /// Opens the card.
    pub fn open(&self) -> Result<Context> {
        self.check()?;
        #[cfg(feature = "model")]
        if let Some(device) = self.open_model(self.device.as_deref())? {
            return self.open_on(device);
        }
        self.open_on(match &self.device {
            Some(name) => self.queues.open(name)?,
            None => self.queues.open_first()?,
        })
    }

    /// For bellpull's own tests, which build the model themselves. No part of the API.
    #[doc(hidden)]
    pub fn open_on(&self, device: Device) -> Result<Context> {
        self.check()?;
        let shared = Arc::new(Shared {
            embedded: device.engine().map(|engine| Embedded { engine, attended: true.into() }),
            device,
            settings: self.settings.clone(),
            workers: Default::default(),
            failure: Default::default(),
        });
        let helper = self.helper.then(|| Helper::start(&shared, self.helper_cpu)).transpose()?;
        Ok(Context { helper: helper.map(Arc::new), shared })
    }

    fn check(&self) -> Result<()> {
        let Settings { receive_window, max_endpoints, .. } = self.settings;
        let text = if !(MIN_WINDOW..=1 << 40).contains(&(receive_window as u64)) {
            format!("receive_window is from 32 KiB to 1 TiB, not {receive_window} bytes")
        } else if !(1..=endpoint::MOST).contains(&max_endpoints) {
            format!("max_endpoints is from 1 to {}, not {max_endpoints}", endpoint::MOST)
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::InvalidInput, text))
    }
}
