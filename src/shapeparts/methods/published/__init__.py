"""The two published methods."""
