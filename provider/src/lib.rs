//! Raw mlx5 queues and memory keys, for bellpull.
