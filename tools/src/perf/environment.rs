//! The variables for what `perf` has options of its own: a device, and transports. An option wins.

use bellpull::Transport::{self, Dc, Rc, Ud};
use bellpull::settings::Environment;

use super::args::{self, Args};
use crate::outcome::Result;

const OF_A_CARD: [Transport; 3] = [Rc, Dc, Ud];

/// The options, with the variables in the place of those that were not given.
pub fn fill(args: &Args) -> Result<Args> {
    let (environment, mut args) = (Environment::read()?, args.clone());
    let allowed = environment.transports().filter(|_| args.transport == args::Transport::Auto);
    let on_card =
        allowed.as_ref().map(|all| all.iter().filter(|it| OF_A_CARD.contains(it)).count());
    let wants_model = !args.fault.is_empty() || args.pcap.is_some();
    if !args.transport.is_cardless() && !wants_model && (on_card != Some(0) || args.needs_card()) {
        args.device = args.device.or(environment.device());
    }
    if let Some(allowed) = allowed {
        args.on_card |= on_card == Some(allowed.len());
        args.is_steered = true;
    }
    Ok(args)
}

/// The transports for a run that must be on a card: those that the environment allows, if any.
pub fn of_a_card() -> Vec<Transport> {
    let mut allowed = Environment::read().ok().and_then(|it| it.transports()).unwrap_or_default();
    allowed.retain(|it| OF_A_CARD.contains(it));
    if allowed.is_empty() { OF_A_CARD.into() } else { allowed }
}
