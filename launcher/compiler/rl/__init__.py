"""Deployments that serve reinforcement learning: trainers, and what they are told."""
