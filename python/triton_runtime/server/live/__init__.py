"""What can be learnt from a running server, or done to it, by whoever watches it."""
