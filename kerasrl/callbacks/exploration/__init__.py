"""Strategies that choose actions during training."""
