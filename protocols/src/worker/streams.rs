//! Sending a slice over shared memory or TCP, and handling active messages as they leave a ring.

use std::time::{Duration, Instant};

use super::Worker;
use crate::logic::frame::Envelope;
use crate::{Active, Endpoint};

impl Worker {
    /// Makes progress, unless the last poll has left an active message in a ring, and leaves them too.
    #[inline]
    pub(super) fn progress_towards_handler(&mut self) {
        if !self.protocol.outbox.streams.has_left_active {
            self.protocol.outbox.streams.leaves_active = true;
            self.progress();
            self.protocol.outbox.streams.leaves_active = false;
        }
    }

    /// Hands over a burst of the active messages at the front of each ring, with no queue between.
    #[inline]
    pub(super) fn dispatch_from_rings(
        &mut self,
        mut handler: impl FnMut(&mut Worker, Active<'_>),
    ) -> usize {
        // A handler that dispatches too makes another.
        let mut arrival = self.arrival.take().unwrap_or_default();
        let (mut n, mut handled) = (0, 0);
        while let Some((at, limit)) = self.protocol.hot_ring(n) {
            let mut count = 0;
            while count < limit && self.protocol.take_active(at, &mut arrival) {
                let mut kept = false;
                handler(self, Active { arrival: &arrival, kept: &mut kept });
                self.protocol.handled_in_place(&arrival, kept);
                count += 1;
            }
            (n, handled) = (n + 1, handled + count as usize);
        }
        self.arrival = Some(arrival);
        handled
    }

    /// Sends the message with no copy in the backlog, if that takes at most `linger`. Credit and room
    /// come only to a worker that polls, which one that only sends would not.
    #[inline(never)]
    pub(super) fn send_on_stream(
        &mut self,
        to: Endpoint,
        envelope: Envelope,
        data: &[u8],
        linger: Duration,
    ) -> bool {
        let mut start = None;
        while let Some(is_backed_up) = self.protocol.is_stream_backed_up(to, data.len()) {
            if self.protocol.try_send(to, envelope, data).is_ok() {
                return true;
            }
            self.progress();
            let now = Instant::now();
            let longest = linger.min(self.context.shared.settings.spin_time);
            if is_backed_up || now - *start.get_or_insert(now) >= longest {
                break;
            }
        }
        false
    }
}
