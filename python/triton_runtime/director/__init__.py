"""One repository and several Tritons behind one URL."""
