"""Reading and editing tag tables."""
