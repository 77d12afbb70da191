"""The rows of the tables that accuracy.py prints."""
