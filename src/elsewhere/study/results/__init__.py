"""From the records of the trials to a `Summary`. `summary.py` lists all that a study reports."""
