"""Whisper's first layers in ONNX Runtime, as a peer.

The graph is written in the runtime's own fused operators, which is the best that its transformer
optimiser could make of an export.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import quantize_dynamic

FUSED = "com.microsoft"


def build_graph(encoder, layers):
    """From a log-mel spectrogram (1, bands, frames) to the means of `layers`, counted from 1."""
    nodes, weights = [], []

    def named(value):
        if not isinstance(value, str):
            weights.append(numpy_helper.from_array(value.numpy(force=True), f"w{len(weights)}"))
        return value if isinstance(value, str) else weights[-1].name

    def op(kind, *inputs, outputs=1, **attributes):
        names = [f"n{len(nodes)}.{place}" for place in range(outputs)]
        nodes.append(helper.make_node(kind, list(map(named, inputs)), names, **attributes))
        return names[0] if outputs == 1 else names

    def add_and_norm(hidden, branch, linear, norm):
        """The sum of `hidden` and `linear(branch)`, normalised and as it is."""
        inputs = op("MatMul", branch, linear.weight.T), hidden, norm.weight, norm.bias, linear.bias
        found = op("SkipLayerNormalization", *inputs, outputs=4, epsilon=norm.eps, domain=FUSED)
        nodes[-1].output[1:3] = ["", ""]
        return found[0], found[3]

    hidden = "spec"
    for conv in (encoder.conv1, encoder.conv2):
        hidden = op("Conv", hidden, conv.weight, conv.bias, strides=conv.stride, pads=[1, 1])
        hidden = op("Gelu", hidden, domain=FUSED)
    steps = op("Shape", hidden, start=2)
    positions = op("Slice", encoder.embed_positions.weight, torch.tensor([0]), steps)
    hidden = op("Add", op("Transpose", hidden, perm=[0, 2, 1]), positions)
    norms = [layer.self_attn_layer_norm for layer in encoder.layers]
    normed, means = op("LayerNormalization", hidden, norms[0].weight, norms[0].bias), []
    for number, layer in enumerate(encoder.layers[: max(layers)], start=1):
        own = layer.self_attn
        weight = torch.cat([own.q_proj.weight, own.k_proj.weight, own.v_proj.weight]).T
        bias = torch.cat([own.q_proj.bias, 0 * own.q_proj.bias, own.v_proj.bias])
        mixed = op("Attention", normed, weight, bias, num_heads=own.num_heads, domain=FUSED)
        normed, hidden = add_and_norm(hidden, mixed, own.out_proj, layer.final_layer_norm)
        wide = op("MatMul", normed, layer.fc1.weight.T)
        wide = op("FastGelu", wide, layer.fc1.bias, domain=FUSED)
        normed, hidden = add_and_norm(hidden, wide, layer.fc2, norms[number])
        if number in layers:
            means.append(op("ReduceMean", hidden, axes=[1], keepdims=0))
    spec = helper.make_tensor_value_info("spec", TensorProto.FLOAT, [1, None, None])
    row = helper.make_tensor_value_info(op("Concat", *means, axis=1), TensorProto.FLOAT, [1, None])
    graph = helper.make_graph(nodes, "whisper", [spec], [row], weights)
    versions = [helper.make_opsetid("", 17), helper.make_opsetid(FUSED, 1)]
    return helper.make_model(graph, opset_imports=versions, ir_version=8)


def quantised(graph, folder):
    """With int8 weights for each column, and activations that are scaled at each call."""
    quantize_dynamic(
        graph,
        folder / "int8.onnx",
        ["MatMul", "Attention"],
        per_channel=True,
        extra_options={"DefaultTensorType": TensorProto.FLOAT},
    )
    return onnx.load(folder / "int8.onnx")


def runner(graph):
    """Maps spectrograms to rows. Each thread takes whole clips, so none waits for another."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
    pool = ThreadPoolExecutor(torch.get_num_threads())
    return lambda specs: np.concatenate(
        list(pool.map(lambda spec: session.run(None, {"spec": spec})[0], specs))
    )
