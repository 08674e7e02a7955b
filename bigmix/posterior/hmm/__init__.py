"""An HMM on one block. A *segment* is the part of a sequence that lies in the block.

Segments are often given as `starts` and `stops`: the first row of each, and one past its last.
"""
