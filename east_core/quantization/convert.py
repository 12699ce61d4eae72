"""Node-by-node conversion of a float graph to int8. Operators without a fast uint8 kernel stay in float."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import onnx

from east_core.errors import EastError
from east_core.model.onnx_session import INPUT_NAME, OUTPUT_NAME
from east_core.quantization.channels import TensorEncoding, get_operands
from east_core.quantization.graph import OnnxGraph, OnnxNode
from east_core.quantization.rounding import round_weights
from east_core.quantization.statistics import ActivationStatistics

TO_NHWC, TO_NCHW = [0, 2, 3, 1], [0, 3, 1, 2]
# Without VNNI, x86 adds pairs of uint8 x int8 products in 16 bits, which overflow silently with 8-bit weights.
MAX_WEIGHT_MAGNITUDE = 64
PACKED_PIXEL_COUNT = 4


@dataclass(frozen=True)
class QuantizedTensor:
    """A uint8 tensor, NCHW. ONNX Runtime runs these in NHWC, and our transposes cancel against its own."""

    name: str
    encoding: TensorEncoding

    @property
    def arguments(self) -> tuple[str, np.float32, np.uint8]:
        """The (name, scale, zero point) inputs of a QLinear operator."""
        return self.name, self.encoding.scale, self.encoding.zero


class QuantizedFilters(NamedTuple):
    """output[f] = scales[f] * (weight[f] . (input - zero) + bias[f]), where all values except `scales` are integers."""

    weight: np.ndarray
    scales: np.ndarray
    bias: np.ndarray


class Int8Converter:
    """Builds the int8 graph for a float graph.

    Args:
        source: The simplified float graph.
        encodings: The uint8 encodings, by tensor name in `source`.
        enclosed: The names of the tensors that are never dequantized.
        statistics: The calibration statistics of `source`.
    """

    def __init__(
        self,
        source: OnnxGraph,
        encodings: dict[str, TensorEncoding],
        enclosed: set[str],
        statistics: ActivationStatistics,
    ) -> None:
        self._source, self._encodings, self._enclosed, self._statistics = source, encodings, enclosed, statistics
        self._consumers = source.get_consumers()
        self._graph = OnnxGraph(constants=dict(source.constants))
        self._quantized_tensors: dict[str, QuantizedTensor] = {}
        self._float_names = {INPUT_NAME, "", *source.constants}

    def convert(self) -> OnnxGraph:
        """Return the int8 graph. The source starts with Transpose, Cast and normalization; it ends with the head."""
        _, _, normalization, stem, *body, head = self._source.nodes
        if not self._is_plain_stem(normalization, stem):
            raise EastError("this backbone does not start with one plain convolution, so it has no int8 form")
        self._convert_stem(normalization, stem)
        convolutions = self._source.get_convolutions()
        for node in body:
            if node in convolutions:
                self._convert_convolution(node)
            elif node.output in self._enclosed:
                self._quantized_tensors[node.output] = self._convert_channelwise(node)
            elif node.op == "MatMul" and node.inputs[1] in self._source.constants:
                self._convert_linear(node)
            else:
                self._keep_in_float(node)
        self._convert_head(head)
        return self._graph

    def _is_plain_stem(self, normalization: OnnxNode, stem: OnnxNode) -> bool:
        reads_the_input = stem.op == "Conv" and self._consumers[normalization.output] == [stem]
        return reads_the_input and PACKED_PIXEL_COUNT % stem.attributes["strides"][1] == 0

    def _get_output_encoding(self, node: OnnxNode) -> TensorEncoding:
        """Return the encoding of the node's output, or of its sole consumer if that is a ReLU, which fuses the ReLU."""
        first, *others = self._consumers[node.output]
        return self._encodings[first.output if first.op == "Relu" and not others else node.output]

    def _get_quantized_tensor(self, name: str) -> QuantizedTensor:
        """Return the uint8 form of the source tensor `name`, adding a QuantizeLinear node if there is none."""
        if name not in self._quantized_tensors:
            encoding = self._encodings[name]
            self._quantized_tensors[name] = QuantizedTensor(
                self._graph.add_node("QuantizeLinear", name, encoding.scale, encoding.zero), encoding
            )
        return self._quantized_tensors[name]

    def _keep_in_float(self, node: OnnxNode) -> None:
        for name in sorted(set(node.inputs) - self._float_names):
            self._graph.add_node("DequantizeLinear", *self._quantized_tensors[name].arguments)
            self._graph.nodes[-1].outputs = [name]
        self._graph.nodes.append(node)
        self._float_names.update(node.inputs, node.outputs)

    def _convert_linear(self, node: OnnxNode) -> None:
        """Quantize a linear layer dynamically: in backbones such as ConvNeXt, its neighbors are float operators."""
        weight, name = self._source.constants[node.inputs[1]], f"{node.output}.weight"
        scales = np.maximum(np.abs(weight).max(0) / MAX_WEIGHT_MAGNITUDE, np.finfo(np.float32).tiny)
        constants = {name: (weight / scales).round().astype(np.int8), f"{name}.scale": scales}
        self._graph.constants |= constants
        self._float_names.update(constants)
        self._keep_in_float(OnnxNode("DynamicQuantizeMatMul", [node.input, *constants], node.outputs, {}))

    def _convert_channelwise(self, node: OnnxNode) -> QuantizedTensor:
        x, *others = (self._get_quantized_tensor(name) for name in get_operands(node))
        add_node = self._graph.add_node
        if node.op == "Add":
            out = self._get_output_encoding(node)
            return QuantizedTensor(add_node("QLinearAdd", *x.arguments, *others[0].arguments, out.scale, out.zero), out)
        if node.op == "Relu":
            return replace(x, name=add_node("Clip", x.name, x.encoding.zero)) if x.encoding.zero else x
        if node.op == "MaxPool":
            return replace(x, name=add_node("MaxPool", x.name, **node.attributes))
        # The remaining operator is 2x upsampling. Duplicating pixels and then rows is ten times faster than Resize.
        pixels = add_node("Transpose", x.name, perm=TO_NHWC)
        pixels = add_node("Reshape", add_node("Concat", pixels, pixels, axis=3), [0, 0, -1, len(x.encoding.kept)])
        rows = add_node("Reshape", pixels, [-1, 1, 0, 0])
        doubled = add_node("Reshape", add_node("Concat", rows, rows, axis=1), [1, -1, 0, 0])
        return replace(x, name=add_node("Transpose", doubled, perm=TO_NCHW))

    def _convert_convolution(self, conv: OnnxNode) -> None:
        x, out = self._get_quantized_tensor(conv.input), self._get_output_encoding(conv)
        filters = self._quantize_filters(conv, x.encoding.kept, x.encoding.steps, out)
        attributes = conv.attributes | {"group": len(x.encoding.kept) // filters.weight.shape[1]}
        self._quantized_tensors[conv.output] = QuantizedTensor(
            self._add_conv(x.name, x.encoding.zero, filters, out, attributes), out
        )

    def _convert_stem(self, normalization: OnnxNode, conv: OnnxNode) -> None:
        """Convert the first convolution to read the uint8 input, with normalization folded into its weights."""
        mean, variance = (self._source.constants[name] for name in normalization.inputs[3:])
        zero, out = np.uint8(mean.mean().round()), self._get_output_encoding(conv)
        steps = 1 / np.sqrt(variance)
        weight, scales, bias = self._quantize_filters(conv, np.arange(3), steps, out, offsets=(zero - mean) * steps)

        # The fast kernel needs a multiple of 4 input channels, so 4 adjacent pixels become one of 12 channels.
        (stride_y, stride), (top, left, bottom, _) = conv.attributes["strides"], conv.attributes["pads"]
        count, _, height, width = weight.shape
        copies, left_padding = PACKED_PIXEL_COUNT // stride, -(-left // PACKED_PIXEL_COUNT)
        starts = left_padding * PACKED_PIXEL_COUNT - left + stride * np.arange(copies)
        span = -(-(starts[-1] + width) // PACKED_PIXEL_COUNT)
        packed_weight = np.zeros((copies, count, height, span * PACKED_PIXEL_COUNT, 3))
        for copy, start in enumerate(starts):
            packed_weight[copy, :, :, start : start + width] = weight.transpose(TO_NHWC)
        packed_weight = packed_weight.reshape(copies * count, height, span, -1).transpose(TO_NCHW)

        add_node = self._graph.add_node
        x = add_node("Transpose", add_node("Reshape", INPUT_NAME, [0, 0, -1, 3 * PACKED_PIXEL_COUNT]), perm=TO_NCHW)
        attributes = {"strides": [stride_y, 1], "pads": [top, left_padding, bottom, span - left_padding - 1]}
        x = self._add_conv(
            x, zero, QuantizedFilters(packed_weight, np.tile(scales, copies), np.tile(bias, copies)), out, attributes
        )
        x = add_node("Reshape", add_node("Transpose", x, perm=TO_NHWC), [0, 0, -1, count])
        self._quantized_tensors[conv.output] = QuantizedTensor(add_node("Transpose", x, perm=TO_NCHW), out)

    def _quantize_filters(
        self,
        conv: OnnxNode,
        kept: np.ndarray,
        steps: np.ndarray,
        out: TensorEncoding,
        offsets: np.ndarray | float = 0.0,
    ) -> QuantizedFilters:
        """Return filters for integer input x, where the `kept` channels of the float input are steps * x + offsets."""
        weight, bias = self._source.get_parameters(conv)
        patches, taps = self._statistics.patches[conv], weight[0, 0].size
        mean_output = bias + _compute_mean_output(weight, patches)

        weight = weight[out.kept]
        if len(patches) == 1:
            weight, patches = weight[:, kept], patches[..., (kept[:, None] * taps + np.arange(taps)).ravel()]
        elif weight.shape[1] == 1:
            patches = patches[kept]
        groups, _, inputs = patches.shape
        steps, offsets = (
            np.broadcast_to(v, len(kept)).repeat(taps).reshape(groups, 1, inputs) for v in (steps, offsets)
        )
        patches = (patches - offsets) / steps

        float_weight = weight.reshape(groups, -1, inputs) * steps / out.gain.reshape(groups, -1, 1)
        # The lower bound keeps the bias of a near-zero filter within 32 bits.
        scales = np.maximum(np.abs(float_weight).max(2, keepdims=True) / MAX_WEIGHT_MAGNITUDE, out.scale / 2**20)
        rounded = round_weights(float_weight / scales, patches)
        # The bias restores the float layer's mean output, which rounding and pruning have shifted.
        bias = mean_output[out.kept] / out.gain / scales.ravel() - _compute_mean_output(rounded, patches)
        return QuantizedFilters(rounded.reshape(weight.shape), scales.ravel(), bias.round().clip(-(2**30), 2**30))

    def _add_conv(
        self, x: str, zero: np.uint8, filters: QuantizedFilters, out: TensorEncoding, attributes: dict[str, Any]
    ) -> str:
        weight = filters.weight.astype(np.int8), filters.scales.astype(np.float32), np.int8(0)
        arguments = x, np.float32(1), zero, *weight, out.scale, out.zero, filters.bias.astype(np.int32)
        return self._graph.add_node("QLinearConv", *arguments, **attributes)

    def _convert_head(self, head: OnnxNode) -> None:
        """Convert the head to one float Gemm, which also transposes: 8 bits are too few for distances."""
        x, add_node = self._get_quantized_tensor(head.input), self._graph.add_node
        weight, bias = self._source.get_parameters(head)
        weight = weight[:, x.encoding.kept, 0, 0] * x.encoding.steps
        features = add_node("Transpose", x.name, perm=TO_NHWC)
        cells = add_node("Cast", add_node("Flatten", features, axis=3), to=onnx.TensorProto.FLOAT)
        maps = add_node("Gemm", weight.astype(np.float32), cells, bias[:, None].astype(np.float32), transB=1)
        add_node(
            "Reshape", maps, add_node("Concat", [1, len(bias)], add_node("Shape", features, start=1, end=3), axis=0)
        )
        self._graph.nodes[-1].outputs = [OUTPUT_NAME]


def _compute_mean_output(weight: np.ndarray, patches: np.ndarray) -> np.ndarray:
    """Return each filter's mean output over `patches`, excluding the bias."""
    groups, _, inputs = patches.shape
    return (weight.reshape(groups, -1, inputs) @ patches.mean(1, dtype=np.float64)[..., None]).ravel()
