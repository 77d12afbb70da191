"""Readers and writers for shapes, labels, tags, results and models."""
