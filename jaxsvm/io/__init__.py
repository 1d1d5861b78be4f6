"""Data files and model files."""

from jaxsvm.io.data import read_data
from jaxsvm.io.file_model import FileModel
from jaxsvm.io.libsvm_model import read_libsvm_model, write_libsvm_model

__all__ = ["FileModel", "read_data", "read_libsvm_model", "write_libsvm_model"]
