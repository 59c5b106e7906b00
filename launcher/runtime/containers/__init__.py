"""A job's containers: each image is unpacked once on each node, shared by the steps there, and removed at the end."""
