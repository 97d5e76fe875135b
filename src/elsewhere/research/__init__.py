"""The papers' experiments, and the logs of DomainBed's sweeps."""
