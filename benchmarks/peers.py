"""Imports the libraries that kerasrl is compared with."""

import importlib


def import_peer(name):
    """The module of "sb3" or "sbx"."""
    if name == "sbx":
        # Once Stable-Baselines3 has imported TensorFlow, this import would demand tf_keras.
        importlib.import_module("tensorflow_probability.substrates.jax")
    return importlib.import_module({"sb3": "stable_baselines3", "sbx": "sbx"}[name])
