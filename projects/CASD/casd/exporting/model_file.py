"""The whole file: the resizing, the network, and the metadata."""

import json
from collections.abc import Sequence

import onnx

from casd.exporting.network import export_network
from casd.exporting.resizing import resizing_graph
from casd.modeling.dense import DenseDetector


def build_model(
    detector: DenseDetector, classes: Sequence[str], thresholds: Sequence[float]
) -> onnx.ModelProto:
    model = export_network(detector)
    front = onnx.compose.add_prefix_graph(
        resizing_graph(detector.view, detector.patch), "resizing/", rename_inputs=False
    )
    joins = [(f"resizing/{name}", name) for name in ("view", "extent")]
    model.graph.CopyFrom(onnx.compose.merge_graphs(front, model.graph, joins, name="casd", doc_string=""))
    for output in model.graph.output:
        output.type.tensor_type.shape.dim[0].dim_param = "n"
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    onnx.helper.set_model_props(model, {"classes": json.dumps(classes), "thresholds": json.dumps(thresholds)})
    return model
