"""Read a data file of any supported format."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from jaxsvm.io.arff import is_arff, read_arff
from jaxsvm.io.arrays import ARRAY_LOADERS, read_arrays
from jaxsvm.io.arrow import ARROW_FORMATS, read_arrow
from jaxsvm.io.compression import inner_suffix, read_bytes
from jaxsvm.io.dataset import Dataset, Options, Schema
from jaxsvm.io.libsvm_data import is_libsvm, read_libsvm
from jaxsvm.io.lines import read_lines, to_lines
from jaxsvm.io.table import read_table
from jaxsvm.io.tokeniser import WHITESPACE
from jaxsvm.io.workbook import WORKBOOKS, sheet_as_text
from jaxsvm.preprocessing.duration import Duration
from jaxsvm.preprocessing.matrix import MatrixSchema
from jaxsvm.preprocessing.remarks import Remarks, Remedy, TableError

# A file's messages name the command line's flags, which are also the keywords of `read_data`.
FLAGS = {
    Remedy.CATEGORICAL: "read the column as categories with --text",
    Remedy.DATE_ORDER: "give --day-first or --no-day-first",
    Remedy.DECIMAL_MARK: "give --decimal ',' or --decimal '.'",
    Remedy.DROP_COLUMN: "leave it out with --drop",
    Remedy.DROP_ROW: "use --skip-lines",
    Remedy.EXACT_TEXT: "--exact-text keeps them apart",
    Remedy.NEW_DATE_ORDER: "give --day-first or --no-day-first",
}


def read_data(
    path: str | os.PathLike[str],
    *,
    label: str | int | None = None,
    drop: Sequence[str | int] = (),
    encoding: str = "utf-8",
    text: Sequence[str | int] = (),
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    skip_lines: Sequence[int] = (),
    exact_text: bool = False,
    like: Schema | None = None,
    query: str | int | None = None,
    day_first: bool | None = None,
    group: str | int | None = None,
    keep: Sequence[str | int] = (),
) -> Dataset:
    """Read a table as text, Parquet, Feather or xlsx, or an ARFF, LIBSVM, .mat or .npz file.

    A column is given by name or by number, from 1 (or from -1 at the end). Messages call each
    option by its command-line flag.

    Parameters
    ----------
    path : str or path-like
        The file, which may be compressed as .gz, .bz2 or .xz.
    label : str, int or False, optional
        The label column, or False for none. By default it is the last that is not dropped.
    drop : sequence of str or int, default=()
        Columns to leave out of the features. They are copied into `kept`.
    encoding : str, default="utf-8"
        The encoding of a text file.
    text : sequence of str or int, default=()
        Columns to read as categories even if they hold numbers.
    header : bool, optional
        Whether a row names the columns. By default that is found from the file.
    separator : str, optional
        One character, "tab" or "space". By default it is found from the file.
    decimal : {".", ","}, optional
        The decimal mark. By default it is found from the file.
    skip_lines : sequence of int, default=()
        The numbers of lines to leave out, from 1.
    exact_text : bool, default=False
        Whether to keep apart text values that differ only in letter case or a final full stop.
    like : schema, optional
        The `schema` of the training file or of its model. It takes the place of `label`, `drop`,
        `text` and `exact_text`, and lets the label column be absent. With `label=False` the rows
        are to be predicted, so the label is not read and every row is kept.
    query : str, int or True, optional
        The column of queries, for ranking. True finds one with a name such as "qid".
    day_first : bool, optional
        How to read 03/04/2021. By default that is found from the column.
    group : str or int, optional
        A column that is no feature, and names groups of rows. It is read into `queries`.
    keep : sequence of str or int, default=()
        Columns of new rows to copy into `kept`, whether or not the model uses them.

    Returns
    -------
    Dataset
        The `features`, `labels` and `schema`, with any `queries`, `kept`, `notes` and `warnings`.

    Raises
    ------
    OSError
        If the file cannot be opened.
    ValueError
        If its content is wrong or ambiguous. The message is one line.
    """
    with errors_naming(path):
        separator = {"tab": "\t", "\\t": "\t", "space": WHITESPACE}.get(separator or "", separator)
        if separator is not None and not (
            len(separator) == 1 and separator.isascii() and separator not in '"\r\n\0'
        ):
            raise ValueError("--separator must be one ASCII character, 'tab' or 'space'")
        if decimal not in (None, ".", ","):
            raise ValueError("--decimal must be '.' or ','")
        drop, text, keep = ([own] if isinstance(own, str) else own for own in (drop, text, keep))
        options = Options(
            label, drop, text, header, separator, decimal, exact_text, query, day_first, group, keep
        )
        remarks = Remarks()
        dataset = _read(Path(path), encoding, skip_lines, options, like, remarks)
    warnings = tuple(f"{warning.worded(FLAGS)}." for warning in remarks.warnings)
    return replace(dataset, notes=tuple(remarks.notes), warnings=warnings)


@contextlib.contextmanager
def errors_naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn each ValueError into one line that starts with the file's path."""
    try:
        yield
    except ValueError as error:
        cause = error.worded(FLAGS) if isinstance(error, TableError) else str(error)
        raise ValueError(f"{os.fspath(path)}: {' '.join(cause.splitlines())}") from error


def _read(
    path: Path,
    encoding: str,
    skip_lines: Sequence[int],
    options: Options,
    like: Schema | None,
    remarks: Remarks,
) -> Dataset:
    """Choose a reader by the file's suffix, or else by its opening lines, and run it."""
    suffix = inner_suffix(path)
    if skip_lines and suffix in {*ARRAY_LOADERS, *ARROW_FORMATS}:
        raise ValueError("--skip-lines applies only to text files and workbooks")
    if options.keep and (suffix in ARRAY_LOADERS or isinstance(like, MatrixSchema)):
        raise ValueError("--keep applies only to tables")
    if suffix in ARRAY_LOADERS:
        return read_arrays(ARRAY_LOADERS[suffix](read_bytes(path)), options, like, remarks)
    if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
        raise ValueError(f"{suffix} files are not supported; save the sheet as .xlsx or CSV")
    if isinstance(like, MatrixSchema):
        if suffix in {*ARROW_FORMATS, *WORKBOOKS}:
            raise ValueError("this is a table, but the training file was sparse")
        return read_libsvm(read_lines(path, encoding, skip_lines), like, remarks)
    if suffix in ARROW_FORMATS:
        return read_arrow(read_bytes(path), ARROW_FORMATS[suffix], options, like, remarks)
    if suffix in WORKBOOKS:
        lines = to_lines(sheet_as_text(read_bytes(path), remarks), "utf-8", skip_lines)
        return read_table(lines, replace(options, separator="\t"), like, remarks)

    lines = read_lines(path, encoding, skip_lines)
    if is_arff(lines):
        return read_arff(lines, options, like, remarks)
    # A time such as 10:30 looks like one of LIBSVM's pairs.
    has_times = like and any(isinstance(column, Duration) for column in like.columns)
    if options.separator or has_times or not is_libsvm(lines):
        return read_table(lines, options, like, remarks)
    if like:
        raise ValueError("this is a LIBSVM file, but the training file was a table")
    if options.names_columns:
        raise ValueError(
            "--label, --query, --group, --drop and --text apply to tables, not to a LIBSVM file"
        )
    return read_libsvm(lines, None, remarks)
