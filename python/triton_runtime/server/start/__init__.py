"""Starting Triton: decide the command, run preflight, and become the server or its supervisor."""
