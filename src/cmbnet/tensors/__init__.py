"""The tensor-to-scalar ratio r from polarized band maps."""
