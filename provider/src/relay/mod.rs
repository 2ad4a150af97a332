//! Relaying between our rings and the queues of libibverbs, for a card that cannot read the rings.
//!
//! Requests are written to the rings as ever, and completions are read from one, so all that keeps
//! count of them is shared with mlx5. No hot path tests for a relay. Each is made to decline, and
//! the complete function behind it calls the relay, on the caller's thread:
//!
//! | ring | why its hot path declines | then |
//! |---|---|---|
//! | send | it has no budget | the request is translated, and posted at the doorbell |
//! | receive | no length counts as plain | the receive is posted |
//! | completion | a decoy follows its last entry | the card is polled, and entries are written |

mod addresses;
mod batch;
mod completion;
mod lender;
mod pacer;
mod receives;
mod send;

pub(crate) use completion::{Id, entry_of, failed_send};
pub(crate) use receives::ReceiveRelay;
pub(crate) use send::SendRelay;

/// The address of a member of a request, as libibverbs takes it.
fn address_of<T>(member: &mut T) -> usize {
    std::ptr::from_mut(member).expose_provenance()
}
