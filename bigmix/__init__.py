"""Gaussian mixtures and hidden Markov models for data larger than memory."""

import lazy_loader

from bigmix.version import VERSION as __version__

# __init__.pyi lists the public names. Each is imported at its first use, since Dask, xarray and Numba take a second.
__getattr__, _, _public_names = lazy_loader.attach_stub(__name__, __file__)

# These are attributes, but `import *` and `help` pass over them: bigmix.sklearn needs an optional package.
_UNLISTED = {"emissions", "models", "sklearn"}

__all__ = ["__version__"]
__all__ += [name for name in _public_names if name not in _UNLISTED]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
