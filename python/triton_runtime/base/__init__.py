"""What any part may use. It needs only the standard library, so the scripts use it too."""
