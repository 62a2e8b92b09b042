"""The page's latest counts, kept so that a correction needs neither the photo nor the network."""

import secrets
from collections.abc import Sequence
from dataclasses import fields

from ssd_deploy.runtime.counting.decisions import Decision
from ssd_deploy.runtime.counting.result import Result
from ssd_deploy.runtime.server.store import Store

MOST_COUNTS, MOST_STEPS, MOST_BYTES = 1000, 64, 128 << 20
TABLES_IN_A_RESULT = 4  # it keeps corrected and sorted copies of its candidates


class Reviews:
    def __init__(self) -> None:
        self.counts = Store("count", MOST_COUNTS, MOST_BYTES, _bytes_of)
        self.steps = Store("step", MOST_STEPS, MOST_BYTES, _bytes_of)

    def add(self, result: Result) -> str:
        self.counts.put(key := secrets.token_hex(16), result)
        return key

    def decided(self, key: str, decisions: Sequence[Decision]) -> Result:
        """Goes on from the longest start of these decisions that it has seen, which is mostly all but the last."""
        result, done = self.counts.get(key), 0
        for length in range(len(decisions), max(0, len(decisions) - MOST_STEPS), -1):
            if earlier := self.steps.find((key, *decisions[:length])):
                result, done = earlier, length
                break
        for decision in decisions[done:]:
            result = decision.applied_to(result)
        return self.steps.put((key, *decisions), result) if decisions else result


def _bytes_of(result: Result) -> int:
    table = sum(getattr(result.candidates, column.name).nbytes for column in fields(result.candidates))
    return TABLES_IN_A_RESULT * table + sum(kind.density.cells.nbytes for kind in result.kinds.values() if kind.density)
