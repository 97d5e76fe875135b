"""The papers' experiments, and the logs of DomainBed's sweeps.

An `Experiment` declares some `Sweep`s and the tables to make of them. `experiments.reproduce` cuts the sweeps
down to a preset and trains them, and `reproduction.py` writes the result beside the published one.
"""
