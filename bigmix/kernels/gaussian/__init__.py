"""Gaussian densities and moments, of complete rows and of rows with missing features."""
