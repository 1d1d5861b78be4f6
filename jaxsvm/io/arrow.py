"""Read Parquet and Feather files, whose columns have types."""

import io

import pandas as pd

from jaxsvm.io.columns import to_dataset
from jaxsvm.io.compression import check_unpacked_size, reading
from jaxsvm.io.dataset import Dataset, FileSchema, Options
from jaxsvm.io.extras import require
from jaxsvm.io.roles import choose_roles
from jaxsvm.preprocessing.cells import Cells
from jaxsvm.preprocessing.kinds import usual_decimal
from jaxsvm.preprocessing.remarks import Remarks

ARROW_FORMATS = {
    ".parquet": "Parquet",
    ".pq": "Parquet",
    ".feather": "Feather",
    ".arrow": "Feather",
}


def read_arrow(
    content: bytes, kind: str, options: Options, like: FileSchema | None, remarks: Remarks
) -> Dataset:
    """Return the rows of a file whose `kind` is "Parquet" or "Feather", given its bytes."""
    require("pyarrow", f"A {kind} file", "tables")
    from pyarrow import dataset, py_buffer

    form = dataset.ParquetFileFormat() if kind == "Parquet" else dataset.IpcFileFormat()
    read = pd.read_parquet if kind == "Parquet" else pd.read_feather
    with reading(kind):
        file = form.make_fragment(py_buffer(content))
        # A cell takes the eight bytes of a float in memory, though its file may spend less.
        check_unpacked_size(8 * file.count_rows() * len(file.physical_schema))
        check_unpacked_size(sum(group.total_byte_size for group in getattr(file, "row_groups", ())))
        frame = read(io.BytesIO(content), dtype_backend="numpy_nullable")
    # An index that pandas stored is a column only if it has a name.
    frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    roles = choose_roles(list(map(str, frame.columns)), frame.shape[1], options, like, remarks)
    frame.columns = pd.RangeIndex(frame.shape[1])
    frame.index = pd.RangeIndex(1, len(frame) + 1, name="row")
    learnt = set() if like else roles.used.difference(roles.kept)
    decimal = usual_decimal([Cells(roles.names[at], frame[at].array, frame.index) for at in learnt])
    return to_dataset(frame, roles, options, like, remarks, decimal)
