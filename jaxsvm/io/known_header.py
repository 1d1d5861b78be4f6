"""Find the row at which a file of new rows starts, and whether that row names the columns.

The training file's schema, `like`, says what suits each column. So even one row can be judged, and
the judgement does not depend on the rows below it.
"""

from jaxsvm.io.dataset import FileSchema
from jaxsvm.io.sample import Sample
from jaxsvm.io.tokeniser import Row
from jaxsvm.preprocessing.cells import is_missing, tidy
from jaxsvm.preprocessing.column import Quantity
from jaxsvm.preprocessing.frames import find_columns, name_key
from jaxsvm.preprocessing.number import is_word
from jaxsvm.preprocessing.remarks import Remarks


def find_known_start(
    sample: Sample, has_header: bool | None, like: FileSchema, remarks: Remarks
) -> tuple[Row, bool]:
    """Return the table's first row, and whether it is a header. The user may give `has_header`."""
    if like.has_header and has_header is not False and (row := row_of_trained_names(sample, like)):
        return row, True
    for first in sample.rows:
        n_known, n_unknown, has_misfit = _compare_with_training(first, sample, like)
        is_unlike_data = not n_known and (has_misfit or not first.fits(sample.width))
        is_gap_below_title = not first.filled and first is not sample.rows[0]
        if not (is_gap_below_title or (is_unlike_data and sample.is_title(first))):
            break
    if has_header is not None:
        return first, has_header
    is_unknown = n_unknown == len(like.columns)
    if like.has_header:
        # The row does not name all the columns, so calling it a header gets the file refused.
        words = [cell for cell in first.cells if is_word(cell)]
        names_some = bool(find_columns(like.file_names, words, ())) and n_known < len(like.columns)
        is_other_table = len(words) == first.filled > 0 and sample.width not in like.layouts
        return first, is_unknown or names_some or is_other_table
    if is_unknown and has_misfit:
        remarks.warn(f"Line {first.line} is taken for a header; if it is data, give --no-header")
    return first, is_unknown and has_misfit


def row_of_trained_names(sample: Sample, like: FileSchema) -> Row | None:
    """Return the row that names every column that the model uses, or None if there is none."""
    wanted = {name_key(column.name) for column in like.columns}
    unnamed = {key for key in wanted if key.startswith("column ")}
    # One word, or some numbers, might also be a row of data further down.
    is_distinctive = len(wanted) > 1 and any(map(is_word, wanted))
    for row in sample.rows:
        if (wanted - unnamed or wanted) <= set(map(name_key, sample.names_in(row) + row.cells)):
            return row
        if not (is_distinctive or row.is_comment or sample.is_title(row)):
            break
    return None


def has_trained_columns(sample: Sample, like: FileSchema) -> bool:
    """Return whether the rows have the training file's columns, taken by their positions."""
    comparisons = (_compare_with_training(row, sample, like) for row in sample.body[-3:])
    return sample.width in like.layouts and not all(has_misfit for *_, has_misfit in comparisons)


def _compare_with_training(row: Row, sample: Sample, like: FileSchema) -> tuple[int, int, bool]:
    """Count the row's values that their trained columns recognise, and those that they do not.

    Also return whether any is a misfit: not just an unseen category, but a cell that its column
    cannot hold, such as a word among numbers.
    """
    used = {column.name: column for column in like.columns}
    pairs = zip(like.layouts.get(sample.width, ()), map(tidy, row.cells), strict=False)
    filled = [(used[name], word) for name, word in pairs if name in used and not is_missing(word)]
    unknown = [column for column, word in filled if not column.recognises(word)]
    has_misfit = any(isinstance(column, Quantity) for column in unknown)
    return len(filled) - len(unknown), len(unknown), has_misfit
