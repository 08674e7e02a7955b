"""Fits of labelled data: the public calls, and what joins starts, passes and checkpoints."""
