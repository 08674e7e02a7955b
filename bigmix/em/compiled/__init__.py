"""The compiled EM loop as Python drives it: when it applies, and its E-step on a sample."""
