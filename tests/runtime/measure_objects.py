"""How the object stage grows with the number of objects: `python -m tests.runtime.measure_objects`."""

import resource
import time
from concurrent.futures import ProcessPoolExecutor

from ssd_deploy import Counter
from tests.drawing import RED, scattered

RADIUS = 12


def draw(number):
    side = round(3 * RADIUS * (number**0.5 + 2))
    return scattered((number, RADIUS, RED), size=(side, side))


def measure(pixels, boxes):
    counter, in_network = Counter(), []
    run = counter.backend.run

    def timed(*arguments):
        started = time.perf_counter()
        maps = run(*arguments)
        in_network.append(time.perf_counter() - started)
        return maps

    counter.backend.run = timed
    started = time.perf_counter()
    count = counter.count(pixels, boxes[:3]).to_dict()["count"]
    network, rest = sum(in_network), time.perf_counter() - started - sum(in_network)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return f"| {len(boxes):,} | {count:,} | {network:.1f} s | {rest:.2f} s | {megabytes:.0f} MB |"


if __name__ == "__main__":
    print("| Objects | Counted | Network | All the rest | Peak memory |\n" + "| --- " * 5 + "|")
    for number in (5_000, 10_000, 20_000):
        # Drawing takes more memory than counting, so each has a process of its own.
        with ProcessPoolExecutor(1) as drawing, ProcessPoolExecutor(1) as counting:
            print(counting.submit(measure, *drawing.submit(draw, number).result()).result())
