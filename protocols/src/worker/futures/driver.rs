//! What makes progress while no future does: a thread, or a task of tokio's.

use std::sync::{Arc, Mutex};
use std::task::Waker;

use nix::sys::epoll::EpollTimeout;

use super::Shared;
use super::alarm::Alarm;
use crate::mailbox::lock;
use crate::{Error, Result};

/// The driver's way to the worker. Dropping the [`Driver`] closes it.
#[derive(Clone)]
struct Gate {
    shared: Arc<Mutex<Option<Arc<Shared>>>>,
    alarm: Arc<Alarm>,
}

impl Gate {
    fn new(shared: &Arc<Shared>) -> Self {
        shared.alarm.nap();
        Self { shared: Arc::new(Mutex::new(Some(shared.clone()))), alarm: shared.alarm.clone() }
    }

    /// Whether there is more to do at once, or `None` if the worker is gone.
    fn turn(&self, woken: &mut Vec<Waker>) -> Option<bool> {
        let has_more = lock(&self.shared).as_ref()?.drive(woken);
        // A waker may run any code, even the drop of the worker.
        woken.drain(..).for_each(Waker::wake);
        Some(has_more)
    }
}

pub struct Driver(Gate);

impl Driver {
    pub fn on_thread(shared: &Arc<Shared>) -> Result<Self> {
        let driver = Self(Gate::new(shared));
        let (gate, mut woken) = (driver.0.clone(), Vec::new());
        let run = move || {
            while let Some(has_more) = gate.turn(&mut woken) {
                match has_more {
                    true => std::thread::yield_now(),
                    false => gate.alarm.wait(EpollTimeout::NONE),
                }
            }
        };
        let thread = std::thread::Builder::new().name("bellpull-async".into()).spawn(run);
        thread.map(|_| driver).map_err(|error| Error::io("starting the worker's thread", &error))
    }

    #[cfg(feature = "tokio")]
    pub fn on_tokio(shared: &Arc<Shared>) -> Result<Self> {
        use tokio::io::{Interest, unix::AsyncFd};

        let runtime = tokio::runtime::Handle::try_current().map_err(|_| {
            let text = "into_tokio was called outside a tokio runtime; into_async needs none";
            Error::new(crate::ErrorKind::InvalidInput, text)
        })?;
        let driver = Self(Gate::new(shared));
        let (gate, mut woken) = (driver.0.clone(), Vec::new());
        // SAFETY: the alarm owns its descriptor, and never changes it.
        let alarm =
            unsafe { AsyncFd::register_with_interest(gate.alarm.clone(), Interest::READABLE) }
                .map_err(|error| {
                    Error::io("giving the worker's descriptor to tokio", &error.into())
                })?;
        runtime.spawn(async move {
            while let Some(has_more) = gate.turn(&mut woken) {
                if has_more {
                    tokio::task::yield_now().await;
                    continue;
                }
                alarm.readable().await.ok()?.clear_ready();
                gate.alarm.wait(EpollTimeout::ZERO);
            }
            Some(())
        });
        Ok(driver)
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        *lock(&self.0.shared) = None;
        self.0.alarm.ring();
    }
}
