"""A shape's region hierarchy, and the features of its regions."""
