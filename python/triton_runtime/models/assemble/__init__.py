"""Activation: gather backends and models from packages and the project into two directories."""
