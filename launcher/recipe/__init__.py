"""From files to a Recipe and a Cluster: YAML with positions, variants, both schemas."""
