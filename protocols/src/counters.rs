//! What a worker or an endpoint has done so far.

use std::fmt;

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// A snapshot from [`Worker::counters`](crate::Worker::counters) or
        /// [`Worker::endpoint_counters`](crate::Worker::endpoint_counters). Each count only grows.
        ///
        /// ```
        /// # let worker = bellpull::Context::new()?.worker()?;
        /// let counters = worker.counters();
        /// assert_eq!(counters.messages_sent, 0);
        /// for (name, value) in counters.iter() {
        ///     println!("bellpull_{name}_total {value}");
        /// }
        /// # Ok::<(), bellpull::Error>(())
        /// ```
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Counters {
            $($(#[$doc])* pub $name: u64,)*
        }

        impl Counters {
            /// Each count with its field's name. A later release may add some, at the end.
            pub fn iter(&self) -> impl ExactSizeIterator<Item = (&'static str, u64)> + use<> {
                [$((stringify!($name), self.$name)),*].into_iter()
            }

            pub(crate) fn add(&mut self, other: &Self) {
                $(self.$name = self.$name.wrapping_add(other.$name);)*
            }
        }
    };
}

counters! {
    /// Tagged and active messages that have left. A large one counts once the peer has taken it.
    messages_sent,
    /// Their data and active headers.
    bytes_sent,
    /// Messages that have arrived, matched or not. A large one counts once it has been taken.
    messages_received,
    /// Their data and active headers, with any part that was too long for its buffer.
    bytes_received,
    /// The messages sent that were large, and so went by rendezvous.
    large_sent,
    /// The messages received that were.
    large_received,
    /// Puts that this side has started.
    puts,
    /// Their bytes.
    bytes_put,
    /// Gets that this side has started.
    gets,
    /// Their bytes.
    bytes_got,
    /// Atomics that this side has started.
    atomics,
    /// Packets sent again: by bellpull on UD, and by the kernel on TCP. On RC and DC the card
    /// resends, and counts that only for the whole port.
    retransmits,
    /// Times that sending stopped because the peer's receive window was full.
    credit_stalls,
    /// Times that sending stopped for room in a send ring, a shared ring, a socket or UD's window,
    /// or for a DC initiator.
    queue_stalls,
    /// Times that a request's host memory had no key yet, and found one in the registration cache.
    cache_hits,
    /// Times that it had to be registered with the card.
    cache_misses,
    /// Bytes of GPU memory that went through host memory on this side.
    gpu_bytes_staged,
    /// Connections that opened in shared memory. An open endpoint has a 1 in one of these five.
    shm_connections,
    /// Connections that opened on RC.
    rc_connections,
    /// Connections that opened on DC.
    dc_connections,
    /// Connections that opened on UD.
    ud_connections,
    /// Connections that opened on TCP.
    tcp_connections,
    /// Times that a connect found its path dead, and tried the next.
    fallbacks,
    /// Connections that ended with an error, whether or not they had opened.
    failures,
}

/// The counts that are not zero, as `name=value` with spaces between.
impl fmt::Display for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut counts = self.iter().filter(|&(_, value)| value != 0);
        let Some((name, value)) = counts.next() else { return f.write_str("all zero") };
        write!(f, "{name}={value}")?;
        counts.try_for_each(|(name, value)| write!(f, " {name}={value}"))
    }
}
