"""Types of benchmark. Each is one module, here or in another distribution, with a subclass of `base.Workload`."""
