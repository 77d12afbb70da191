"""Estimating a canonical frame and a shape's rotation into it."""
