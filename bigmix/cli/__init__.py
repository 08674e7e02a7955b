"""The `bigmix` command."""
