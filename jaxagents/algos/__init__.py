"""Learning as pure functions. Axes: T time, B batch, K reward streams, A action components."""
