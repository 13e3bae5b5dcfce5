"""What our Python-based backends share. It runs in Triton's stub, and needs only numpy."""
