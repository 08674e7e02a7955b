"""The Dask name of a masked input, which is part of the fingerprint of its results."""

import numpy as np
import pytest
import xarray as xr

from bigmix.data.missing import absent_chunks, marks, masking


@pytest.fixture
def lazy(tmp_path):
    """Whole numbers in a store that lacks its first chunk."""
    stored = xr.Dataset({"x": ("row", np.int32([0, 0, 1, 2]))})
    stored.chunk(row=2).to_zarr(tmp_path / "in.zarr", write_empty_chunks=False)
    return xr.open_zarr(tmp_path / "in.zarr")


def names_of(lazy):
    variables = [
        masking.with_gaps(lazy.x.variable, "x", ["1"]),
        masking.with_gaps(lazy.x.variable, "x", ["2"]),
        masking.with_gaps(lazy.x.variable + 1, "x", ["1"]),
        masking.with_gaps((lazy.x + 1).assign_attrs(valid_max=8).variable, "x", ["1"]),
        masking.with_gaps((lazy.x + 1).assign_attrs(valid_max=9).variable, "x", ["1"]),
        absent_chunks.with_absent_chunks_as(lazy, "missing").x,
        absent_chunks.with_absent_chunks_as(lazy, "data").x,
    ]
    return [variable.data.name for variable in variables]


def test_each_way_of_masking_has_its_name(lazy):
    names = [lazy.x.data.name, *names_of(lazy)]
    assert len(set(names)) == len(names)


def test_the_names_outlast_a_move_of_the_code_and_a_new_message(lazy, monkeypatch):
    before = names_of(lazy)
    for module in (absent_chunks, marks, masking):
        for member in vars(module).values():
            if getattr(member, "__module__", None) == module.__name__:
                monkeypatch.setattr(member, "__module__", "bigmix.elsewhere")
    monkeypatch.setattr(masking, "_range_refusal", lambda *_: "Other words.")
    assert names_of(lazy) == before
