"""Small work, where a call's overhead is all of its time."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import bigmix as bm
from benchmarks.harness import best_times, overlapping_mixture, print_table, sticky_hmm, threads

Call = Callable[[], object]


def _row(name: str, ours: Call, peer: Call, rounds: int) -> list[str]:
    own, other = best_times(ours, peer, rounds=rounds)
    return [name, f"{own * 1000:.3g} ms", f"{other * 1000:.3g} ms", f"{own / other:.2f}"]


def _python(*arguments: str) -> Call:
    return lambda: subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)


def _rows() -> Iterator[list[str]]:
    mixture, hmm = overlapping_mixture(8, 4), sticky_hmm(4, 4)
    x, steps = (bm.sample(model, 2000)["value"].values for model in (mixture, hmm))
    peer, chain = bm.to_sklearn(mixture), bm.to_hmmlearn(hmm)
    yield _row("one row's predict_proba", lambda: mixture.predict_proba(x[:1]), lambda: peer.predict_proba(x[:1]), 2000)
    yield _row("predict of 100 steps", lambda: hmm.predict(steps[:100]), lambda: chain.predict(steps[:100]), 2000)
    importing = _python("-c", "import sklearn.mixture")
    yield _row("import bigmix, against sklearn.mixture", _python("-c", "import bigmix"), importing, 3)
    yield _row("bigmix --help, against the same", _python("-m", "bigmix", "--help"), importing, 3)


def run(folder: Path) -> None:
    with threads(1):
        print_table("Small work, on one core", ["Work", "bigmix", "Peer", "Over the peer's time"], _rows())
