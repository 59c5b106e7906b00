"""GPU telemetry: the sampler on each node, the files that it writes, and the `power/` package made from them."""

#: The samples' folder in `logs/`.
FOLDER = "gpus"
#: The package's format allows no longer gap between two samples of a GPU in a window, in seconds.
LONGEST_GAP = 3.0
