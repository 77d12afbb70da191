"""One module for each command. Paths in, paths out."""
