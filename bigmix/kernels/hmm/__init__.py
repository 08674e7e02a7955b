"""The forward, backward and Viterbi recursions: one sequence at a time, or batched with one in each lane."""
