"""Bands, beams and noise."""
