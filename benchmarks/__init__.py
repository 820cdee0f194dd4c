"""Measurements of speed and learning. docs/benchmarks.md holds the figures."""
