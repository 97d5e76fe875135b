"""A comparison: its folds, search, selection, statistics and stored trials."""
