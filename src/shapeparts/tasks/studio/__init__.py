"""The studio's annotation state and background jobs."""
