"""Tags2Parts as it was published, with its variants and baselines."""
