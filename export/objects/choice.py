"""From the candidates' chances to the choice of those that count."""

from ssd_deploy.export.tensor import Tensor

CERTAIN_WITHIN = 0.15
LEAST_VARIANCE, LEAST_GAP = 0.05, 1e-6


def likeliest(chances: Tensor) -> Tensor:
    """[N] -> which to count: the best, down to a wide gap in the chances near the number expected to be real.

    A threshold would lose a pile of faint objects. The expected number alone would split a group of equals, though
    they tend to be all real or all false.
    """
    order = chances.top(chances.size(0))
    ranked = chances[order]
    gaps = ranked.op("Pad", [1, 0], 1.0) - ranked.op("Pad", [0, 1], 0.0)  # one for each count from 0 to N
    from_expected = gaps.positions().to_float() - _expected_number(chances)
    variance = (chances * (1.0 - chances)).sum(0, keepdims=True) + LEAST_VARIANCE
    count = ((gaps + LEAST_GAP).log() - from_expected * from_expected / (2.0 * variance)).argmax(0)
    return (0.0 * chances).op("ScatterElements", order, (order.positions() < count).to_float()) > 0.0


def _expected_number(chances: Tensor) -> Tensor:
    """Near-certain chances are rounded, or the slight doubts of hundreds of clear objects would add up to one."""
    return ((chances - CERTAIN_WITHIN) / (1 - 2 * CERTAIN_WITHIN)).op("Clip", 0.0, 1.0).sum(0, keepdims=True)
