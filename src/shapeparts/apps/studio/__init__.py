"""The studio: a local web application for tagging, training, correcting and searching."""
