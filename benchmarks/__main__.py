"""`python -m benchmarks [SUITE ...]` prints each suite's table."""

import argparse
import importlib
import tempfile
from pathlib import Path

from benchmarks.harness import describe_blas

SUITES = [
    "mixtures",
    "hmms",
    "latency",
    "fits",
    "baseline",
    "regressions",
    "defaults",
    "held_out",
    "p_values",
    "inputs",
    "reading",
    "tables",
    "families",
    "covariates",
    "groups",
    "shrinkage",
    "memory",
    "scale",
    "faults",
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "suites",
        nargs="*",
        default=SUITES,
        help=f"by default: {' '.join(SUITES)}; power_cuts is the first part of faults",
    )
    suites = parser.parse_args().suites
    print(describe_blas())
    for suite in suites:
        with tempfile.TemporaryDirectory() as folder:
            importlib.import_module(f"benchmarks.{suite}").run(Path(folder))
