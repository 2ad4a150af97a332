//! The model, judged by software that we did not write.

#[path = "../../../model/tests/bench/mod.rs"]
mod bench;

mod pyverbs;
mod soft_roce;
mod tshark;
