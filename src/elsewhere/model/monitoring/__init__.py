"""How a new site's unlabelled rows differ from those of training.

`unusual.py` decides which cells are unusual, and gives `predict` its warnings. `monitor.py` holds the shares
of such cells against the `Profile` of the training sites.
"""
