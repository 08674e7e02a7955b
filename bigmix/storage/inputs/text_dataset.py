"""Text files as a Dataset along `row`."""

from collections.abc import Sequence

import pyarrow as pa
import xarray as xr

from bigmix.data.tabular.forms import columns_of
from bigmix.data.tabular.table import dataset_of, row_dim
from bigmix.data.tabular.text import TextColumns
from bigmix.storage.inputs.text.options import CsvOptions
from bigmix.storage.inputs.text.records import require_fits_in_memory
from bigmix.storage.inputs.text.table import TextTable
from bigmix.storage.location import Location


def read_csv(files: Sequence[Location], options: CsvOptions) -> xr.Dataset:
    """Read whole files into memory, keeping both the values of the cells and their spelling."""
    require_fits_in_memory(files)
    table = TextTable(files, options)
    batches = list(table.batches(table.names))

    values = pa.Table.from_batches(batch.values for batch in batches)
    cells = pa.Table.from_batches(batch.cells for batch in batches)
    columns = TextColumns(columns_of(values), columns_of(cells), table.attributes, table.as_times)
    return dataset_of(columns.variables(row_dim(table.names)), table.index)
