"""The version of the package. Each file format has its own."""

VERSION = "0.3.0"
