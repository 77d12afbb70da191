"""Data types, metrics and errors."""
