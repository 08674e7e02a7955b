"""The parts of `append`: which rows of an input are new, and what they go on from."""
