"""What comes before any server: mounts, shell preambles, host setup, and getting the model to the nodes."""
