"""How a model is trained. docs/training.md sets the three recipes side by side."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Recipe:
    steps: int | None  # None: `epochs`, or the time budget alone
    batch_size: int  # over all processes
    learning_rate: float
    weight_decay: float
    clip: float
    loss: str  # a key of losses.LOSSES
    epochs: int | None = None  # given: whole photos in epochs, with the rate falling by 0.95 after each
    enhancement_rates: tuple[float, ...] = (1, 1, 1)  # by stage, as shares of the learning rate
    locator_rate: float = 1  # likewise
    backbone_rate: float = 0  # likewise, for its adaptation; at 0 no gradient passes through the backbone
    enhancement_every: int = 1  # it learns on every Nth step on a CPU; the others skip a quarter of the work
    shots: tuple[int, ...] = (3,)  # exemplars of each crop, step after step
    beta2: float = 0.999
    warmup: int = 0
    crops: tuple[int, ...] = (384,)
    real_share: float = 1.0  # of the crops; the rest are composed scenes
    takes: int = 1  # how often each composed scene is shown in its batch
    average: float = 0.0  # decay of the running mean of the weights that is validated and saved; 0 keeps none
    minutes: float | None = None
    seed: int = 0

    def rate_share(self, parameter: str) -> float:
        block, place = parameter.split(".")[:2]
        if block == "enhance":
            return self.enhancement_rates[int(place)]
        return {"locator": self.locator_rate, "adapt": self.backbone_rate}.get(block, 1)

    def rate_factor(self, step: int, progress: float, steps_per_epoch: int) -> float:
        if self.epochs:
            return 0.95 ** (step // steps_per_epoch)
        return min(1, (step + 1) / max(self.warmup, 1)) * min(1, (1 - progress) / 0.7 + 0.01)


PAPER = Recipe(steps=None, epochs=100, batch_size=4, learning_rate=1e-4, weight_decay=0.95, clip=5, loss="generalized")
COMPACT = Recipe(
    steps=20_000,
    batch_size=32,
    learning_rate=1.5e-3,
    enhancement_rates=(2 / 15, 1 / 15, 1 / 30),
    locator_rate=3,
    weight_decay=0.05,
    beta2=0.98,
    clip=1,
    loss="combined",
    warmup=60,
    real_share=0.22,
)
FINE_TUNE = replace(
    COMPACT,
    steps=300,
    batch_size=4,
    learning_rate=3e-4,
    warmup=15,
    real_share=1.0,
    enhancement_every=4,
    shots=(3, 2, 1, 3, 2),
)


def default_recipe(preset: str, fine_tuning: bool) -> Recipe:
    return PAPER if preset == "paper" else FINE_TUNE if fine_tuning else COMPACT
