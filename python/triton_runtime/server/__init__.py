"""Starting a server, keeping it alive, and saying how it is."""
