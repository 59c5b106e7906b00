"""Writes a recipe's topologies in InferenceX's formats: its master config and its changelog."""
