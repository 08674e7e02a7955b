"""Where time runs in labelled data: its step, the sequences of a table, and missing steps."""
