"""The host's side of tests/guest/run."""
