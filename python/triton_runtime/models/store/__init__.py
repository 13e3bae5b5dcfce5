"""What we keep on disk between commands."""
