"""Read data files, and read and write model files."""

from jaxsvm.io.data import read_data
from jaxsvm.io.file_model import FileModel
from jaxsvm.io.libsvm_model import read_libsvm_model, write_libsvm_model
from jaxsvm.io.onnx import write_onnx

__all__ = ["FileModel", "read_data", "read_libsvm_model", "write_libsvm_model", "write_onnx"]
