"""Taking a release to a host that has no network. docs/air-gap.md describes the format."""
