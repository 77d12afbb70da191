"""Frozen pretrained image models, which need the `vision` extra."""
