"""The version of the package. Each file format has its own."""

VERSION = "0.2.0"
