//! Capability tables, card profiles and queue plans, for bellpull.
