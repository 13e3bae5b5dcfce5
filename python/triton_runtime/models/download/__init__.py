"""Getting a source's files into the store."""
