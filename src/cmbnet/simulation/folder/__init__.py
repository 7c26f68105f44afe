"""`sky=folder`: a user's own simulations, with a folder for each sky."""
