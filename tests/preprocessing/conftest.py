from tests.io.conftest import read  # noqa: F401
