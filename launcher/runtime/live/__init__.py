"""A job as a sequence of Plans: its benchmarks, the requests of `bench` and `update`, and keeping it while idle."""
