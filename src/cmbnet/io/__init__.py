"""Files that are not maps of the sky: writing them whole, and reading tables."""
