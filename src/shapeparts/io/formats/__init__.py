"""One module for each shape file format."""
