"""Programs that check that a deployment is ready, and that it keeps working."""
