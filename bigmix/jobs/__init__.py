"""Whole tasks from file to file, and the cluster that they run on."""
