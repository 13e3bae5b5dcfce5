"""Making a Triton model of what a source holds."""
