"""The commands. Each imports its job when it runs, so that none pays for another's libraries."""
