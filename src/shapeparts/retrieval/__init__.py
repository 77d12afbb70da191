"""Exploring a collection by its parts."""
