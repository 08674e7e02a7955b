"""A chunk that an FTP server fails to send is not taken for an absent one."""

import ftplib

import numpy as np
import pytest
import zarr
from fsspec.implementations.memory import MemoryFileSystem

from bigmix.storage.location import Location


@pytest.fixture
def read_after(monkeypatch, tmp_path):
    """Read an array whose chunk first meets some errors, wrapped as fsspec's FTP wraps them."""
    url = f"memory://{tmp_path.name}/in.zarr"
    zarr.create_array(url, data=np.array([1, 2]))
    cat_file = MemoryFileSystem.cat_file

    def read(errors):
        def failing(self, path, *args, **kwargs):
            if path.endswith("c/0") and errors:
                raise FileNotFoundError(path) from errors.pop()
            return cat_file(self, path, *args, **kwargs)

        monkeypatch.setattr(MemoryFileSystem, "cat_file", failing)
        return zarr.open_array(Location(url).zarr_store(read_only=True), mode="r")[:].tolist()

    return read


def test_a_passing_fault_is_retried(read_after):
    assert read_after([ftplib.error_temp("425 No data connection")]) == [1, 2]


def test_a_refusal_is_raised(read_after):
    with pytest.raises(OSError, match="530"):
        read_after([ftplib.error_perm("530 Not logged in")])


def test_an_absent_chunk_is_still_absent(read_after):
    assert read_after([ftplib.error_perm("550 No such file")]) == [0, 0]
