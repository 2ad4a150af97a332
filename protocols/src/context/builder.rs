//! A context's settings.

use std::sync::Arc;
use std::time::Duration;

use bellpull_provider::DeviceBuilder;
use bellpull_provider::internal::CacheSettings;

use super::Simulation;
use crate::Transport;
use crate::logic::secret::Secret;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub receive_window: usize,
    pub send_backlog: usize,
    pub max_endpoints: usize,
    pub connect_timeout: Duration,
    pub close_timeout: Duration,
    pub send_timeout: Duration,
    pub peer_timeout: Duration,
    pub spin_time: Duration,
    pub transports: Vec<Transport>,
    pub expected_peers: usize,
    pub max_eager: usize,
    pub secret: Secret,
}

/// Settings for a [`Context`](crate::Context) and all its workers.
///
/// A setting that the program leaves alone comes from its `BELLPULL_*` variable, if that is set
/// when the context is opened. `docs/operating.md` lists them.
#[derive(Clone, Debug)]
#[must_use]
pub struct ContextBuilder {
    pub(super) device: Option<String>,
    pub(crate) queues: DeviceBuilder,
    pub(super) settings: Settings,
    chosen: Vec<&'static str>,
    pub(super) reads_environment: bool,
    pub(super) helper: bool,
    pub(super) helper_cpu: Option<usize>,
    pub(super) cache: CacheSettings,
    pub(super) simulation: Option<Simulation>,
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
                max_endpoints: 1 << 17,
                connect_timeout: Duration::from_secs(10),
                close_timeout: Duration::from_secs(5),
                send_timeout: Duration::from_secs(10),
                peer_timeout: Duration::from_secs(10),
                spin_time: Duration::from_micros(200),
                transports: Transport::ALL.into(),
                expected_peers: 0,
                max_eager: usize::MAX,
                secret: Secret::default(),
            },
            chosen: Vec::new(),
            reads_environment: true,
            helper: true,
            helper_cpu: None,
            cache: CacheSettings::default(),
            simulation: None,
            #[cfg(feature = "model")]
            model: super::model::Options::default(),
        }
    }
}

impl ContextBuilder {
    /// The card, named as for [`Context::open`](crate::Context::open). By default it is the first
    /// with an active port.
    pub fn device(self, name: impl Into<String>) -> Self {
        self.device_or_first(Some(name.into()))
    }

    /// The settings of the port and the queues: address, partition, traffic class, ring sizes.
    /// They replace all such that were [`set`](Self::set) before.
    pub fn device_settings(mut self, settings: DeviceBuilder) -> Self {
        self.queues = settings;
        self
    }

    /// The transports that connections may take: by default all of them, or if a device is named,
    /// that card's. The order does not matter. Among those that both sides allow and can do, a
    /// connection takes shared memory, else the card, else TCP. On a card, a worker with up to 32
    /// peers takes RC, and one with more takes DC. UD is the last resort.
    pub fn transports(mut self, transports: impl IntoIterator<Item = Transport>) -> Self {
        let given = Vec::from_iter(transports);
        self.settings.transports =
            Transport::ALL.into_iter().filter(|it| given.contains(it)).collect();
        self.chose("transports")
    }

    /// How many peers each worker will have, so that the first ones already get the transport
    /// that suits that many. By default it goes by how many it has.
    pub fn expected_peers(mut self, count: usize) -> Self {
        self.settings.expected_peers = count;
        self.chose("expected_peers")
    }

    /// Allows connections only with contexts that have the same secret, of 16 to 4,096 bytes that
    /// cannot be guessed. Both sides prove it without sending it. Traffic is not encrypted.
    pub fn secret(mut self, secret: impl AsRef<[u8]>) -> Self {
        self.settings.secret = Secret::new(secret.as_ref());
        self.chose("secret")
    }

    /// How far each peer may run ahead of our receives, which bounds the memory that its messages
    /// take here: 4 MiB by default, from 32 KiB to 1 TiB. A message counts as its bytes plus 128,
    /// or as 4 KiB if it is large and waits at the sender. A receive cannot reach a message that
    /// is more than a window behind others that no one receives.
    pub fn receive_window(mut self, bytes: usize) -> Self {
        self.settings.receive_window = bytes;
        self.chose("receive_window")
    }

    /// How many bytes [`Worker::send`](crate::Worker::send) may hold in copies for one endpoint
    /// before it waits: 16 MiB by default. A longer message may go when there is no other.
    pub fn send_backlog(mut self, bytes: usize) -> Self {
        self.settings.send_backlog = bytes;
        self.chose("send_backlog")
    }

    /// The most endpoints in one worker, counting those not yet accepted and those that have
    /// ended but were not closed: 131,072 by default, and at most 2^24.
    pub fn max_endpoints(mut self, count: usize) -> Self {
        self.settings.max_endpoints = count;
        self.chose("max_endpoints")
    }

    /// How long a connection may take to open: 10 s by default.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.settings.connect_timeout = timeout;
        self.chose("connect_timeout")
    }

    /// How long a close may take to deliver what was sent: 5 s by default.
    pub fn close_timeout(mut self, timeout: Duration) -> Self {
        self.settings.close_timeout = timeout;
        self.chose("close_timeout")
    }

    /// How long [`Worker::send`](crate::Worker::send) waits for room in a full backlog: 10 s by
    /// default.
    pub fn send_timeout(mut self, timeout: Duration) -> Self {
        self.settings.send_timeout = timeout;
        self.chose("send_timeout")
    }

    /// Within how long a peer's death is noticed, if a request waits on it or it is
    /// [watched](crate::Worker::watch): 10 s by default, and at least 100 ms. On RC and DC this also
    /// sets the card's own retries, which take between a 20th and a half of it. So a longer one
    /// rides out longer outages, and a shorter one makes up for a lost packet sooner.
    pub fn peer_timeout(mut self, timeout: Duration) -> Self {
        self.settings.peer_timeout = timeout;
        self.chose("peer_timeout")
    }

    /// How long a call that waits goes on polling with nothing to do, before it sleeps: 200 µs by
    /// default. With `Duration::MAX` it never sleeps.
    pub fn spin_time(mut self, time: Duration) -> Self {
        self.settings.spin_time = time;
        self.chose("spin_time")
    }

    /// Whether the context has its one thread, which sleeps. Without it, each
    /// [`progress`](crate::Worker::progress) reads the clock, a worker that listens makes a system
    /// call every millisecond, setting up a connection can block a poll for a second, a worker that
    /// does not poll seems dead to its UD peers, TCP makes a system call for every message, and the
    /// model stands still while no worker polls.
    pub fn helper_thread(mut self, on: bool) -> Self {
        self.helper = on;
        self.chose("helper_thread")
    }

    /// Pins the helper thread to this processor.
    pub fn helper_cpu(mut self, cpu: usize) -> Self {
        self.helper_cpu = Some(cpu);
        self.chose("helper_cpu")
    }

    /// The size of the registration cache, or 0 for none: see [`DeviceBuilder::cache_limit`], over
    /// which this goes.
    pub fn cache_limit(mut self, bytes: usize) -> Self {
        self.cache.limit = Some(bytes);
        self.chose("cache_limit")
    }

    /// Pins the registration cache's thread: see [`DeviceBuilder::monitor_cpu`].
    pub fn monitor_cpu(mut self, cpu: usize) -> Self {
        self.cache.monitor_cpu = Some(cpu);
        self.chose("monitor_cpu")
    }

    /// Opens the context as if no `BELLPULL_*` variable were set, good or bad. Only
    /// `BELLPULL_LIBIBVERBS` still counts, since a process has one libibverbs.
    pub fn ignore_environment(mut self) -> Self {
        self.reads_environment = false;
        self
    }

    /// Has shared memory and TCP send no more in one frame than a card does. For tests that count on
    /// that, and no part of the API.
    #[doc(hidden)]
    pub fn short_frames(mut self) -> Self {
        self.settings.max_eager = 0;
        self
    }

    /// Takes the time from `clock` and all randomness from `seed`, with no helper. Calls that wait
    /// must not be used, and dropping a worker closes nothing. No part of the API.
    #[doc(hidden)]
    pub fn simulated(
        mut self,
        clock: impl Fn() -> Duration + Send + Sync + 'static,
        seed: u64,
    ) -> Self {
        self.simulation =
            Some(Simulation { clock: Arc::new(clock), start: std::time::Instant::now(), seed });
        // Whether a buffer hits depends on the heap, which no seed decides.
        self.helper_thread(false).cache_limit(0)
    }

    /// Notes that the program has set this, so that its variable does not.
    fn chose(mut self, name: &'static str) -> Self {
        self.chosen.push(name);
        self
    }

    pub(crate) fn has_chosen(&self, name: &str) -> bool {
        self.chosen.contains(&name) || self.queues.chosen().contains(&name)
    }

    pub(crate) fn own_transports(&self) -> Option<Vec<Transport>> {
        self.has_chosen("transports").then(|| self.settings.transports.clone())
    }

    pub(crate) fn device_or_first(mut self, name: Option<String>) -> Self {
        self.device = name;
        self.chose("device")
    }
}
