"""What a person said of a photo, in a form that can be laid over any count of it, also one with other exemplars."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from ssd_deploy.runtime.counting.corrections import REACH
from ssd_deploy.runtime.counting.result import Result
from ssd_deploy.runtime.counting.schema import Object


@dataclass(frozen=True)
class Decision:
    x: float
    y: float
    name: str | None  # the class of the object here; None says that there is none
    reach: float  # a mark this near is the one that was meant; every other that the person saw lay farther

    def applied_to(self, result: Result) -> Result:
        point, marks = np.array([self.x, self.y]), result.points
        distances = np.hypot(*(marks - point).T)
        nearest = distances.min(initial=np.inf)
        if nearest <= self.reach:
            point = marks[distances.argmin()]
        if self.name is not None:
            return result.corrected(missed={self.name: [point]})
        size = max(np.sqrt(kind.sides.prod()) for kind in result.kinds.values())
        would_hit_a_neighbour = self.reach < nearest < REACH * size / 2
        return result if would_hit_a_neighbour else result.corrected(wrong=[point])


@dataclass(frozen=True)
class Review:
    decisions: tuple[Decision, ...] = ()
    checked: tuple[Object, ...] | None = None  # given: all the photo's objects, as a person approved them

    def applied_to(self, result: Result) -> Result:
        if self.checked is not None:
            return result.settled(self.checked)
        return reduce(lambda so_far, decision: decision.applied_to(so_far), self.decisions, result)
