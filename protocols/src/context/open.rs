//! From settings to a context: the environment, the checks, the card and the helper.

use std::ops::{RangeFrom, RangeInclusive};
use std::sync::Arc;
use std::time::Duration;

use bellpull_provider::Device;

use super::{Context, ContextBuilder, Helper, Settings, Shared};
use crate::card::Card;
use crate::logic::credits::MIN_WINDOW;
use crate::settings::Environment;
use crate::{Error, ErrorKind, Result, Transport, endpoint};

pub(crate) const WINDOWS: RangeInclusive<usize> = MIN_WINDOW as usize..=1 << 40;
pub(crate) const PEER_TIMEOUTS: RangeFrom<Duration> = Duration::from_millis(100)..;
pub(crate) const SECRETS: RangeInclusive<usize> = 16..=4096;

impl ContextBuilder {
    /// Opens the context. If no device was named and no card opens, it goes on without one, as long
    /// as shared memory or TCP is allowed. [`Worker::route`](crate::Worker::route) then tells why.
    ///
    /// It fails if a `BELLPULL_*` variable has a bad value or a misspelt name. For a name that is
    /// like no setting's, see [`Context::warnings`].
    pub fn open(&self) -> Result<Context> {
        let environment =
            if self.reads_environment { Environment::read()? } else { Environment::default() };
        let (mut builder, taken) = environment.fill(self)?;
        builder.queues = builder.queues.ignore_environment();
        let taken = taken.join(" ");
        let mut context = builder.open_as_set().map_err(|error| match taken.is_empty() {
            true => error,
            false => error.hint(format_args!("The environment sets {taken}")),
        })?;
        let (card, transports) = (&context.shared.device, &context.shared.settings.transports);
        tracing::info!(%card, ?transports, environment = %taken, "context opened");

        let mut warnings = environment.warnings;
        // A wrong GID or partition must not pass for a host with no card.
        let expects_card = builder.queues.chosen().len() > self.queues.chosen().len()
            && transports.iter().any(|it| it.needs_card());
        if let Some(why) = card.why_none().filter(|_| expects_card) {
            warnings.push(format!("no card is in use: {why}. The environment sets {taken}"));
        }
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        context.warnings = warnings.into();
        Ok(context)
    }

    fn open_as_set(&self) -> Result<Context> {
        self.check()?;
        #[cfg(feature = "model")]
        if let Some(device) = self.open_model(self.device.as_deref())? {
            return self.open_on(device);
        }
        if let Some(name) = &self.device {
            return self.open_on(self.queues.open(name)?);
        }
        let allowed = &self.settings.transports;
        let opened = match allowed.iter().filter(|it| it.needs_card()).count() {
            0 => {
                Err(Error::new(ErrorKind::Unsupported, "the settings allow no transport of a card"))
            }
            count if count == allowed.len() => Ok(self.queues.open_first()?),
            _ => self.queues.open_first().inspect_err(|error| tracing::info!(%error, "no card")),
        };
        opened.iter().try_for_each(|device| device.configure_cache(self.cache))?;
        self.start(Card::new(opened))
    }

    /// For bellpull's own tests, which build the model themselves. No part of the API.
    #[doc(hidden)]
    pub fn open_on(&self, device: Device) -> Result<Context> {
        self.check()?;
        device.configure_cache(self.cache)?;
        let transports = self.own_transports().unwrap_or(Transport::OF_A_CARD.into());
        self.clone().transports(transports).start(Card::new(Ok(device)))
    }

    fn start(&self, device: Card) -> Result<Context> {
        if self.settings.transports.contains(&Transport::Shm) {
            crate::transport::stream::allow_barriers();
        }
        let shared = Arc::new(Shared::new(device, self.settings.clone(), self.simulation.clone()));
        let helper = self.helper.then(|| Helper::start(&shared, self.helper_cpu)).transpose()?;
        Ok(Context { helper: helper.map(Arc::new), shared, warnings: Arc::default() })
    }

    fn check(&self) -> Result<()> {
        let Settings { receive_window, max_endpoints, peer_timeout, .. } = self.settings;
        let secret = self.settings.secret.bytes().map(<[u8]>::len);
        let text = if !WINDOWS.contains(&receive_window) {
            format!("receive_window is from 32 KiB to 1 TiB, not {receive_window} bytes")
        } else if !(1..=endpoint::MOST).contains(&max_endpoints) {
            format!("max_endpoints is from 1 to {}, not {max_endpoints}", endpoint::MOST)
        } else if self.settings.transports.is_empty() {
            "the list of transports is empty".into()
        } else if !PEER_TIMEOUTS.contains(&peer_timeout) {
            format!("peer_timeout is at least 100 ms, not {peer_timeout:?}")
        } else if let Some(len) = secret.filter(|len| !SECRETS.contains(len)) {
            format!("a secret has 16 to 4,096 bytes, not {len}")
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::InvalidInput, text))
    }
}
