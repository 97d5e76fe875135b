"""The options of a study, and which of its rows train and test."""
