"""What `triton-runtime check` does with the findings: show, draw and repair them."""
