"""A tiny embedding model, in the form that speaker toolkits export."""

import sys
from importlib.util import find_spec

import numpy as np
import pytest


def skip_if_onnxruntime_has_no_build():
    """Skip the test on a Python for which onnxruntime has no build. On any other, its absence is a failure."""
    if sys.version_info >= (3, 15) and find_spec("onnxruntime") is None:
        pytest.skip("onnxruntime has no build for this version of Python")


def make_projection_matrix(bin_count=80):
    return np.random.default_rng(0).normal(size=(bin_count, 16)).astype(np.float32)


def write_embedding_model(path, shape=("batch", "frames", 80), pooled=True, metadata=None):
    """Write an ONNX model that computes the mean over time of |feats @ make_projection_matrix()|; return its path."""
    skip_if_onnxruntime_has_no_build()
    import onnx

    helper = onnx.helper
    nodes = [
        helper.make_node("MatMul", ["feats", "weights"], ["hidden"]),
        helper.make_node("Abs", ["hidden"], ["sizes"]),
        helper.make_node("ReduceMean", ["sizes"], ["embs"], axes=[-2], keepdims=0),
    ]
    weights = onnx.numpy_helper.from_array(
        make_projection_matrix(shape[-1] if isinstance(shape[-1], int) else 80), "weights"
    )
    input_info = helper.make_tensor_value_info("feats", onnx.TensorProto.FLOAT, shape)
    output_info = helper.make_tensor_value_info("embs" if pooled else "sizes", onnx.TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "tiny", [input_info], [output_info], [weights])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    helper.set_model_props(model, metadata or {})
    onnx.save(model, path)
    return str(path)
