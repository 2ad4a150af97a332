//! A software ConnectX: a PCI function with firmware, queues and a wire.
