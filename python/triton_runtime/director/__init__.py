"""What only a deployment with several instances needs: profiles, placement and eviction."""
