"""Writes a recipe's topologies in the formats of other projects."""
