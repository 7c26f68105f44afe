"""The simulated CMB and Galaxy."""
