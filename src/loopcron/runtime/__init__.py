"""What a run gives its agents, checks and extensions."""
