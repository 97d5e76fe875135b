"""Adapting a model to a site from its unlabelled rows.

No way of doing that is safe everywhere, so `judging.py` tries each on a study's own held-out domains. The
stage of `offer.py` keeps those that clearly helped, and at a site it gives way to a `Correction`.
"""
