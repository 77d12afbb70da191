"""Per-shape preprocessing, cached by content."""
