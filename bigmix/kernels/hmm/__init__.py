"""The recursions of an HMM, compiled.

`forward`, `backward` and `viterbi` take one sequence at a time, and ask the chain's `moves` for each step's
transitions. The `batched_*` kernels are a faster form of them for a constant chain, with a sequence in each lane.
"""
