//! What the card reads and writes: mailboxes, contexts, capabilities and ring entries.
