"""GPU telemetry: the sampler on each node, the files that it writes, and the `power/` package made from them."""
