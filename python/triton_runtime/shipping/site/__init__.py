"""The place where bundles are installed on a host: a store, a profile, and perhaps a prefix."""
