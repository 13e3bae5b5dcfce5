"""Running and calling models by hand."""
