import pickle

import numpy as np
import pytest

from bigmix.posterior.rows import Rows

LAYOUTS = {
    "contiguous": lambda x: x,
    "time first": lambda x: x.transpose(1, 2, 0, 3),
    "features first": lambda x: np.moveaxis(x, 0, -1),
    "three strides": lambda x: x.transpose(2, 1, 0, 3),
    "part of a slab": lambda x: x[2:5, :, :, 1:3],
    "part of each line": lambda x: x[:, 1:2, 3:40],
    "stepped": lambda x: x[::2, 0, ::3, ::2],
    "reversed": lambda x: x[::-1, 0],
    "broadcast": lambda x: np.broadcast_to(x[0, 0], (3, 49, 4)),
    "one row": lambda x: x[1, 2, 3],
    "a field of records": lambda x: np.rec.fromarrays([np.zeros(x.shape, "i1"), x]).f1,
}


@pytest.mark.parametrize("dtype", ["f4", "f8", ">f4", "i2"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_rows_count_in_c_order_in_any_layout(rng, layout, dtype):
    values = LAYOUTS[layout](rng.integers(1000, size=(6, 5, 49, 4)).astype(dtype))
    expected, rows = values.reshape(-1, values.shape[-1]), Rows([values])
    index = rng.permutation(len(expected))
    for each in (rows, pickle.loads(pickle.dumps(rows)), rows.take(np.arange(len(expected)))):
        np.testing.assert_array_equal(each.gather(index)[:, : len(index)].T, expected[index])
