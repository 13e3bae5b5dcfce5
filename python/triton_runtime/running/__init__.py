"""`triton-runtime run`: from what the user names to a server that answers, in one command."""
