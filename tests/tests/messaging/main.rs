//! Tagged and active messages, on the model.

mod active;
mod closing;
mod connecting;
mod credits;
mod failures;
mod heap;
mod matching;
mod ownership;
mod random;
mod resources;
mod rig;
mod sizes;
mod strangers;
mod threads;
