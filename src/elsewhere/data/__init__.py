"""Rows and their sources. `sources.py` opens a source, and `dataset.py` has the `Data` it gives."""
