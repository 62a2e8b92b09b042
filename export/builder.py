"""A small vocabulary for writing an ONNX graph. Tensors are their names."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from ssd_deploy.checkpoint import Ranges
from ssd_deploy.export.precision import NARROW, WEIGHT, WIDEN
from ssd_deploy.version import __version__

OPSET = 18
Operand = str | float | Sequence[int] | np.ndarray


class Builder:
    """Writes float32, with Q/DQ pairs around the tensors that `ranges` names, or with marks for `precision.to_fp16`."""

    def __init__(self, ranges: Ranges) -> None:
        self.ranges = ranges
        self.nodes: list[NodeProto] = []
        self.initializers: list[TensorProto] = []
        self.quantizable: dict[str, str] = {}  # stable name -> tensor; calibration measures these
        self._steps: dict[str, np.ndarray] = {}  # dequantized tensor -> its quantization step
        self._constants: dict[object, str] = {}
        self._sizes: dict[tuple[str, int], str] = {}
        self._casts: dict[str, str] = {}  # tensor -> its first cast

    def op(self, kind: str, *inputs: Operand, name: str | None = None, **attributes: Any) -> str:
        """Add a node. Python floats and float arrays become float32 constants, and integers int64."""
        output = name or f"{kind}_{len(self.nodes)}"
        operands = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        self.nodes.append(helper.make_node(kind, operands, [output], output, **attributes))
        if kind == "Cast":
            self._casts.setdefault(operands[0], output)
        return output

    def model(self, name: str, inputs: list[ValueInfoProto], outputs: list[ValueInfoProto]) -> ModelProto:
        return helper.make_model(
            helper.make_graph(self.nodes, name, inputs, outputs, self.initializers),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=8,
            producer_name="ssd-deploy",
            producer_version=__version__,
        )

    def constant(self, value: Any, dtype: type | None = None, prefix: str = "constant") -> str:
        array = np.asarray(value)
        array = array.astype(dtype or (np.float32 if array.dtype.kind == "f" else np.int64))
        key = (prefix, array.dtype.str, array.shape, array.tobytes())
        if key not in self._constants:
            self._constants[key] = self._initializer(array, prefix)
        return self._constants[key]

    def _initializer(self, array: np.ndarray, prefix: str = "constant") -> str:
        self.initializers.append(numpy_helper.from_array(array, f"{prefix}_{len(self.initializers)}"))
        return self.initializers[-1].name

    def weight(self, value: Any) -> str:
        """A constant in the working precision."""
        return self.constant(value, np.float32, WEIGHT)

    def narrow(self, x: str) -> str:
        """float32 -> the working precision."""
        return self._mark(x, NARROW)

    def widen(self, x: str) -> str:
        """The working precision -> float32."""
        return self._mark(x, WIDEN)

    def _mark(self, x: str, prefix: str) -> str:
        return x if self.ranges else self.op("Identity", x, name=f"{prefix}_{len(self.nodes)}")

    def size(self, x: str, axis: int) -> str:
        """Read from the tensor's cast if it has one, since TensorRT allows uint8 into nothing but a cast."""
        if (x, axis) not in self._sizes:
            self._sizes[x, axis] = self.op("Gather", self.op("Shape", self._casts.get(x, x)), [axis])
        return self._sizes[x, axis]

    def shape(self, *sizes: str | int) -> str:
        return self.op("Concat", *(size if isinstance(size, str) else [size] for size in sizes), axis=0)

    def reshape(self, x: str, *sizes: str | int) -> str:
        """As in ONNX, 0 keeps that axis's size and -1 takes what is left."""
        static = [size for size in sizes if isinstance(size, int)]
        return self.op("Reshape", x, static if len(static) == len(sizes) else self.shape(*sizes))

    def transpose(self, x: str, *order: int) -> str:
        return self.op("Transpose", x, perm=order)

    def upsample(self, x: str) -> str:
        return self.op("Resize", x, "", np.array([1.0, 1.0, 2.0, 2.0]), mode="linear")

    def mean_of_rows(self, x: str) -> str:
        """[..., rows, C] -> float32 [..., 1, C]. As a product it is ten times faster than ReduceMean on a CPU."""
        rows = self.size(x, -2)
        # The sum is taken at 1/256 of its size, which keeps both it and its weights within fp16's range.
        weights = self.op("Expand", self.weight(1 / 256), self.shape(1, rows))
        share = self.op("Div", 256.0, self.op("Cast", rows, to=TensorProto.FLOAT))
        return self.op("Mul", self.widen(self.op("MatMul", weights, x)), share)

    def quantize(self, x: str, name: str, signed: bool = False) -> str:
        """Mark `x` as a tensor that INT8 holds in 8 bits. The right side of a product is twice as fast if `signed`."""
        self.quantizable.setdefault(name, x)
        if name not in self.ranges:
            return x
        low, high = min(self.ranges[name][0], 0.0), max(self.ranges[name][1], 1e-6)
        if signed:
            return self.on_grid(x, max(-low, high) / 127, np.int8(0))
        return self.on_grid(x, (high - low) / 255, np.uint8(round(-low * 255 / (high - low))))

    def on_grid(self, x: str, step: float, zero: np.integer) -> str:
        """`x` in 8 bits, of the type of `zero`."""
        grid = self.constant(step), self.constant(zero, type(zero))
        restored = self.op("DequantizeLinear", self.op("QuantizeLinear", x, *grid), *grid)
        self._steps[restored] = np.asarray(step, np.float32)
        return restored

    def conv(
        self,
        x: str,
        kernel: np.ndarray,
        bias: np.ndarray | None = None,
        stride: int = 1,
        groups: int = 1,
        dilation: int = 1,
    ) -> str:
        """A convolution that keeps the size. It runs in INT8 if `x` does."""
        if x in self._steps:
            weights, steps = self._int8(kernel, axis=0)
            steps = steps * self._steps[x]
            operands = [weights]
            if bias is not None:
                operands.append(self._dequantized(np.round(bias / steps), np.int32, steps, axis=0))
        else:
            operands = [self.weight(kernel)] + ([] if bias is None else [self.weight(bias)])
        side = kernel.shape[-1]
        layout: dict[str, Any] = {
            "kernel_shape": [side] * 2,
            "pads": [side // 2 * dilation] * 4,
            "dilations": [dilation] * 2,
        }
        return self.op("Conv", x, *operands, strides=[stride] * 2, group=groups, **layout)

    def linear(self, x: str, matrix: np.ndarray, bias: np.ndarray) -> str:
        """`matrix` is [outputs, inputs], as PyTorch stores it. It runs in INT8 if `x` does."""
        weights = self._int8(matrix.T, axis=1)[0] if x in self._steps else self.weight(matrix.T)
        return self.op("Add", self.op("MatMul", x, weights), self.weight(bias))

    def _int8(self, weights: np.ndarray, axis: int) -> tuple[str, np.ndarray]:
        others = tuple(i for i in range(weights.ndim) if i != axis)
        # The floor keeps the bias of a dead channel within int32.
        steps = np.maximum(np.abs(weights).max(others, keepdims=True), 1e-3) / 127
        return self._dequantized(np.round(weights / steps), np.int8, steps.ravel(), axis), steps.ravel()

    def _dequantized(self, values: np.ndarray, dtype: type, steps: np.ndarray, axis: int) -> str:
        # For CPUs without VNNI, ONNX Runtime rewrites these in place, and fails on one that two nodes share.
        zeros = self._initializer(np.zeros(len(steps), dtype))
        return self.op("DequantizeLinear", self._initializer(values.astype(dtype)), steps, zeros, axis=axis)
