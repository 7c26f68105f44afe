"""Clean CMB maps from multi-frequency sky maps."""
