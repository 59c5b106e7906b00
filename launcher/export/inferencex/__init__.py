"""InferenceX's master config and changelog."""
