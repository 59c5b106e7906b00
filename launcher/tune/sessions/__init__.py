"""`pdctl tune` for sessions: `size` ranks the splits, short screens correct it, and full points confirm the best."""
