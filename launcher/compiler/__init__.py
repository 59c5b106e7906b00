"""From a Recipe to a Plan. Pure: nothing here reads a file, the clock or the network."""
