"""An HMM on one block. A *segment* is the part of a sequence that lies in the block."""
