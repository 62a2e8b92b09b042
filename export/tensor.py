"""Tensors with NumPy's operators, for graphs that are mostly arithmetic. Each operation adds ONNX nodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from onnx import TensorProto

from ssd_deploy.export.builder import Builder

END = 2**62


def _binary(kind: str, reflected: bool = False) -> Any:
    def apply(self: "Tensor", other: Any) -> "Tensor":
        return self.new(kind, other, self) if reflected else self.op(kind, other)

    return apply


def _unary(kind: str) -> Any:
    return lambda self: self.op(kind)


def _reduction(kind: str) -> Any:
    return lambda self, axis, keepdims=False: self.op(kind, [axis], keepdims=int(keepdims))


@dataclass(frozen=True, eq=False)
class Tensor:
    """As in `Builder.op`, Python floats are float32 and integers int64: ONNX never converts between the two."""

    g: Builder
    name: str

    __array_ufunc__ = None  # so that `array * tensor` comes here too
    __add__, __sub__, __mul__, __truediv__ = map(_binary, ("Add", "Sub", "Mul", "Div"))
    __radd__, __rsub__, __rmul__, __rtruediv__ = (_binary(kind, True) for kind in ("Add", "Sub", "Mul", "Div"))
    __matmul__, __lt__, __gt__, __ge__ = map(_binary, ("MatMul", "Less", "Greater", "GreaterOrEqual"))
    __and__, __or__, equals, maximum, minimum = map(_binary, ("And", "Or", "Equal", "Max", "Min"))
    __neg__, __invert__, abs, exp, log, sqrt = map(_unary, ("Neg", "Not", "Abs", "Exp", "Log", "Sqrt"))
    relu, sigmoid, softplus, round = map(_unary, ("Relu", "Sigmoid", "Softplus", "Round"))
    sum, mean, max, min, norm = map(_reduction, ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2"))

    def new(self, kind: str, *inputs: Any, **attributes: Any) -> "Tensor":
        operands = (value.name if isinstance(value, Tensor) else value for value in inputs)
        return Tensor(self.g, self.g.op(kind, *operands, **attributes))

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Tensor":
        return self.new(kind, self, *others, **attributes)

    def __getitem__(self, index: Any) -> "Tensor":
        """Integers, slices, None, and one-axis gathers by a list or a tensor, which must come last."""
        result, axis = self, 0
        for part in index if isinstance(index, tuple) else (index,):
            if part is None:
                result = result.op("Unsqueeze", [axis])
            elif not isinstance(part, slice):
                result = result.op("Gather", part, axis=axis)
            elif part != slice(None):
                start, stop = part.start or 0, END if part.stop is None else part.stop
                result = result.op("Slice", *(x if isinstance(x, Tensor) else [x] for x in (start, stop)), [axis])
            axis += not isinstance(part, int)
        return result

    def pick(self, index: "Tensor") -> "Tensor":
        """[N, P, ...] and [N] -> [N, ...]: for each row, the entry that `index` names."""
        return self.op("GatherND", index[:, None], batch_dims=1)

    def size(self, axis: int) -> "Tensor":
        """int64 [1]."""
        return Tensor(self.g, self.g.size(self.name, axis))

    def reshape(self, *sizes: "Tensor | int") -> "Tensor":
        return Tensor(self.g, self.g.reshape(self.name, *(s.name if isinstance(s, Tensor) else s for s in sizes)))

    def transpose(self, *order: int) -> "Tensor":
        return self.op("Transpose", perm=order)

    def argmax(self, axis: int) -> "Tensor":
        return self.op("ArgMax", axis=axis, keepdims=0)

    def where(self, if_true: Any, if_false: Any) -> "Tensor":
        return self.op("Where", if_true, if_false)

    def like(self, other: "Tensor") -> "Tensor":
        """Broadcast to the shape of `other`."""
        return self.op("Expand", other.op("Shape"))

    def positions(self) -> "Tensor":
        """0, 1, ... along the first axis."""
        return self.new("Range", 0, self.size(0)[0], 1)

    def top(self, count: "Tensor") -> "Tensor":
        """The positions of the `count` largest values of a vector, largest first."""
        indices = self.op("TopK", count)
        self.g.nodes[-1].output.insert(0, f"{indices.name}_values")
        return indices

    def to_float(self) -> "Tensor":
        return self.op("Cast", to=TensorProto.FLOAT)

    def to_int(self) -> "Tensor":
        return self.op("Cast", to=TensorProto.INT64)


def concat(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    return tensors[0].new("Concat", *tensors, axis=axis)


def columns(*tensors: Tensor) -> Tensor:
    """Vectors [N] and tables [N, ...] side by side."""
    return concat([tensor.reshape(0, -1) for tensor in tensors], axis=1)
