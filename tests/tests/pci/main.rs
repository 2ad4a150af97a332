//! The PCI back end against the model: bring-up, objects, pages, faults and teardown.

mod faults;
mod health;
mod life;
mod pages;
mod ports;
mod rig;
