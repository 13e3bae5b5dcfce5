"""Places to get a model from. Each module has `list_files(origin, network) -> Listing`."""

MODULES = {"local": "directory", "r2": "s3", "hf-hub": "hub", "hf-cache": "hub_cache"}
"""By source. Each is imported only when it is used, since client libraries are slow to load."""
