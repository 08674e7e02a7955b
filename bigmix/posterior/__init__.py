"""Inference on one block of rows in memory: likelihoods, E-steps and result variables."""
