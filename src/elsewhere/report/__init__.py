"""A study's summary, for people to read."""
