"""Programs that prepare a node or a container: they fetch, copy and install."""
