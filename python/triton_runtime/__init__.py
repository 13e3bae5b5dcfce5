"""The commands that run on the host. Their interface is public; these modules are not."""

__version__ = "0.2.0"
