"""The instances of a deployment, and the one owner of what they load, reload and unload."""
