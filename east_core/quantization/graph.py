"""A mutable representation of an ONNX graph as plain Python objects."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import onnx
from onnx import helper, numpy_helper

from east_core.model.onnx_session import INPUT_NAME, OPSET

IR_VERSION = 9
RUNTIME_DOMAIN = "com.microsoft"


@dataclass(eq=False)
class OnnxNode:
    """An operator, with its inputs and outputs given by tensor name."""

    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]

    @property
    def input(self) -> str:
        return self.inputs[0]

    @property
    def output(self) -> str:
        return self.outputs[0]


@dataclass
class OnnxGraph:
    """Nodes in topological order, and constants by name. The only graph input is INPUT_NAME."""

    nodes: list[OnnxNode] = field(default_factory=list)
    constants: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def parse(cls, data: bytes) -> Self:
        """Parse a serialized ONNX model."""
        graph = onnx.load_model_from_string(data).graph
        nodes = [
            OnnxNode(
                n.op_type, list(n.input), list(n.output), {a.name: helper.get_attribute_value(a) for a in n.attribute}
            )
            for n in graph.node
        ]
        return cls(nodes, {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer})

    def serialize(self, outputs: Iterable[str]) -> bytes:
        """Return a serialized ONNX model whose outputs are the tensors named in `outputs`."""
        used = {name for node in self.nodes for name in node.inputs}
        graph = helper.make_graph(
            [
                helper.make_node(n.op, n.inputs, n.outputs, domain=_get_operator_domain(n.op), **n.attributes)
                for n in self.nodes
            ],
            "east",
            [helper.make_tensor_value_info(INPUT_NAME, onnx.TensorProto.UINT8, [1, "height", "width", 3])],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            [numpy_helper.from_array(value, name) for name, value in self.constants.items() if name in used],
        )
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(RUNTIME_DOMAIN, 1)]
        return helper.make_model(graph, ir_version=IR_VERSION, opset_imports=opsets).SerializeToString()

    def add_node(self, op: str, *inputs: Any, name_prefix: str = "", **attributes: Any) -> str:
        """Append a node and return the name of its output. An input that is not a name becomes a constant."""
        output = f"{name_prefix}{op}_{len(self.nodes)}"
        names = [value if isinstance(value, str) else f"{output}.{i}" for i, value in enumerate(inputs)]
        self.constants |= {n: np.asarray(v) for n, v in zip(names, inputs, strict=True) if not isinstance(v, str)}
        self.nodes.append(OnnxNode(op, names, [output], attributes))
        return output

    def get_consumers(self) -> dict[str, list[OnnxNode]]:
        """Return the nodes that read each tensor, by tensor name."""
        consumers = defaultdict(list)
        for node in self.nodes:
            for name in node.inputs:
                consumers[name].append(node)
        return consumers

    def get_convolutions(self) -> list[OnnxNode]:
        """Return the Conv nodes that have constant weights."""
        return [node for node in self.nodes if node.op == "Conv" and node.inputs[1] in self.constants]

    def get_parameters(self, conv: OnnxNode) -> tuple[np.ndarray, np.ndarray]:
        """Return the weight (out, in / groups, height, width) and bias (out,), in float64."""
        weight = self.constants[conv.inputs[1]].astype(np.float64)
        return weight, self.constants[conv.inputs[2]].astype(np.float64) if conv.inputs[2:] else np.zeros(len(weight))


def _get_operator_domain(op: str) -> str:
    return "" if onnx.defs.has(op) else RUNTIME_DOMAIN
