import pytest

from jaxsvm.io.data import read_data
from jaxsvm.preprocessing.remarks import Remarks


def fitted(data, scale=True):
    """The schema of a model that is trained on a file's rows."""
    return data.schema.fit(data.features, scale, Remarks())


def encoded(data, schema=None):
    return (schema or fitted(data)).transform(data.features, Remarks())


@pytest.fixture
def read(tmp_path):
    """Write text or bytes to a file and read it back."""

    def write_and_read(content, name="data.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_data(path, **options)

    return write_and_read
