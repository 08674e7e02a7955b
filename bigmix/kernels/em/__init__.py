"""The compiled EM loop: everything that happens between two E-steps of many small models."""
