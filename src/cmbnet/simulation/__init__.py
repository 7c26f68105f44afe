"""Simulated observations of a survey."""
