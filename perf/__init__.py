"""Benchmarks of speed and memory, as ratios within one run. See docs/performance.md."""
