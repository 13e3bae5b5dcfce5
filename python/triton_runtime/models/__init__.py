"""Getting, keeping and publishing models."""
