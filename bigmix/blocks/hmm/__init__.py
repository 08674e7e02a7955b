"""An HMM over all blocks, and the ways to join the blocks of one sequence."""
