"""Stands in for TensorRT on the emulated GPU, so that whole inspections run there. A "plan" is an ONNX file's path.

It shows how the encoder shares the device's buffers and stream, and nothing about TensorRT itself.
"""

import ctypes

import numpy as np
import onnxruntime

__version__ = "10.3.0"


class Logger:
    WARNING = 2

    def __init__(self, severity):
        pass


class Runtime:
    """The engine too."""

    def __init__(self, logger):
        pass

    def deserialize_cuda_engine(self, plan):
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        self.session = onnxruntime.InferenceSession(plan.decode(), options)
        return self

    def create_execution_context(self):
        return Context(self.session)


class Context:
    def __init__(self, session):
        self.session, self.addresses = session, {}
        self.work = ctypes.CFUNCTYPE(None)(self.run)

    def set_input_shape(self, name, shape):
        self.shape = shape
        return True

    def set_tensor_address(self, name, address):
        self.addresses[name] = address
        return address % 256 == 0

    def execute_async_v3(self, stream):
        ctypes.CDLL("libcuda.so.1").emulator_enqueue(ctypes.c_void_p(stream), self.work)
        return True

    def run(self):
        images = np.empty(self.shape, np.float32)
        ctypes.memmove(images.ctypes.data, self.addresses["images"], images.nbytes)
        (embeddings,) = self.session.run(None, {"images": images})
        ctypes.memmove(self.addresses["embeddings"], embeddings.ctypes.data, embeddings.nbytes)
