"""Everything that turns band maps into a CMB map, behind one protocol."""
