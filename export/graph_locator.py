"""The locator as ONNX nodes. `model/locator.py` is its definition."""

from dataclasses import dataclass

from ssd_deploy.checkpoint import Weights
from ssd_deploy.config import LOCATOR_DILATIONS, LOCATOR_WIDTH
from ssd_deploy.export.builder import Builder


@dataclass
class Locator:
    g: Builder
    weights: Weights

    def __call__(self, fine: str, middle: str, coarse: str, learned: str, decoded: str) -> None:
        """Emits `centres` and `appearance`.

        `fine` is [B, C, H, W], `middle` and `coarse` are a stage's sheets, and the others [B * N, C, H, W].
        """
        g = self.g
        seen = g.op("Add", self._project(middle, "from_stride_8"), g.upsample(self._project(coarse, "from_stride_16")))
        outlines, appearance = (
            g.op("Slice", seen, *span, [1]) for span in (([0], [LOCATOR_WIDTH]), ([LOCATOR_WIDTH], [9999]))
        )
        colours = g.op("AveragePool", self._conv(fine, "colours"), kernel_shape=[2, 2], strides=[2, 2])
        g.op("Identity", g.widen(g.op("Add", appearance, colours)), name="appearance")

        x = self._conv(g.quantize(learned, "locator.learned"), "from_learned")
        x = g.quantize(g.op("Relu", self._plus_image(x, outlines)), "locator.context.in")
        for layer, dilation in enumerate(LOCATOR_DILATIONS):
            change = self._conv(x, f"context.{layer}", relu=True, dilation=dilation)
            x = g.quantize(g.op("Add", x, change), f"locator.context.{layer}.sum")
        x = g.op("Add", g.upsample(self._conv(x, "narrow")), decoded)
        x = g.quantize(g.op("Relu", self._plus_image(x, self._conv(fine, "from_stride_4"))), "locator.sharpen.in")
        x = g.op("Conv", g.widen(self._conv(x, "sharpen", relu=True)), *self._parameters("output"))
        g.op("Identity", self._by_image(x), name="centres")

    def _parameters(self, name: str) -> tuple:
        return self.weights[f"locator.{name}.weight"], self.weights[f"locator.{name}.bias"]

    def _conv(self, x: str, name: str, relu: bool = False, dilation: int = 1) -> str:
        kernel, bias = self._parameters(name)
        y = self.g.conv(x, kernel, bias, dilation=dilation)
        return self.g.quantize(self.g.op("Relu", y) if relu else y, f"locator.{name}")

    def _project(self, sheets: str, name: str) -> str:
        """Of the stage's last level."""
        kernel, bias = self._parameters(name)
        level = self.g.op("Slice", sheets, self.g.op("Neg", self.g.size("image", 0)), self.g.size(sheets, 0), [0])
        projected = self.g.linear(self.g.quantize(level, f"locator.{name}.in"), kernel[:, :, 0, 0], bias)
        return self.g.transpose(projected, 0, 3, 1, 2)

    def _plus_image(self, x: str, of_image: str) -> str:
        """[B * N, C, H, W] + [B, C, H, W]."""
        g = self.g
        total = g.op("Add", self._by_image(x), g.op("Unsqueeze", of_image, [1]))
        return g.op("Reshape", total, g.op("Shape", x))

    def _by_image(self, x: str) -> str:
        g = self.g
        return g.reshape(x, g.size("image", 0), g.size("groups", 0), g.op("Shape", x, start=1))
