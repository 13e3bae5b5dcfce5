"""Reading container images, with no engine. scripts/build uses this on a bare Python 3.10."""
