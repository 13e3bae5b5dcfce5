"""The demo: serve whatever is installed, in a scratch directory, and try each model."""
