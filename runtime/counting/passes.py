"""Reading a view of a photo in as few passes of the network as its bounds allow."""

from collections.abc import Callable, Sequence

import numpy as np
from tqdm import tqdm

from ssd_deploy.limits import MAX_EXEMPLARS, SIDE_MULTIPLE
from ssd_deploy.runtime.counting.found import Found, merged
from ssd_deploy.runtime.counting.progress import report
from ssd_deploy.runtime.counting.readers import DensityReader, Encoded, Examples, Reading, Shot
from ssd_deploy.runtime.counting.tiling import Rectangle, Tile, cut, plan_tiles, window_around

SHARED_ZOOM = 1.5  # classes whose zooms are within this factor share one view, and so one backbone pass
ENCODING_SIDE = 320  # of the window around a box from which it is encoded
SEAM = 16  # pixels past its core in which a tile's finds are kept, since two tiles never place an object just alike


def shared_passes(zooms: dict[str, np.ndarray], shots: dict[str, int]) -> list[list[str]]:
    """Class names, grouped into passes."""
    groups: list[list[str]] = []
    for name in sorted(zooms, key=lambda name: zooms[name].prod()):
        joined = [*groups[-1], name] if groups else [name]
        alike = np.ptp(np.log([zooms[other] for other in joined]), axis=0).max() <= np.log(SHARED_ZOOM)
        if groups and alike and len(joined) * max(map(shots.__getitem__, joined)) <= MAX_EXEMPLARS:
            groups[-1] = joined
        else:
            groups.append([name])
    return groups


def shared_zoom(zooms: Sequence[np.ndarray]) -> np.ndarray:
    return zooms[0] if len(zooms) == 1 else np.exp(np.log(zooms).mean(0))


def read_canvas(
    reader: DensityReader,
    canvas: np.ndarray,
    classes: Examples,
    longest_box: float,
    is_wanted: Callable[[Rectangle], bool] = lambda _: True,
    adopts: bool = False,
) -> Reading:
    """Tiles whose window is not wanted are passed over. What is found in the others does not depend on that."""
    height, width = canvas.shape[:2]
    shots = max(map(len, classes))
    # An exemplar that is pooled early takes about half the memory.
    maps = len(classes) * shots / (2 if reader.backend.config.pools_early else 1)
    tiles = plan_tiles((width, height), reader.backend.sizes_for(shots), maps, longest_box)
    if len(tiles) == 1:
        report(0, 1)
        return reader.read(canvas, classes, adopts)
    tiles = [tile for tile in tiles if is_wanted(tile.window)] or tiles[:1]
    report(0, len(tiles))
    encoded = [
        some if isinstance(some, Encoded) else reader.encode([shot_of(reader, canvas, box) for box in some])
        for some in classes
    ]
    stride, finds, adoptions, density = reader.backend.config.output_stride, [], [], None
    for done, tile in enumerate(tqdm(tiles, unit="tile", delay=2, leave=False, disable=None)):
        report(done, len(tiles))
        reading = reader.read(cut(canvas, tile.window), encoded, adopts)
        if reading.found is not None:
            finds.append(_kept_of(tile, reading.found))
        if reading.adopted is not None:
            adoptions.append(_kept_of(tile, reading.adopted))
        if reading.density is not None:
            if density is None:
                density = np.zeros((len(classes), height // stride, width // stride), np.float32)
            for plane, part in zip(density, reading.density, strict=True):
                cut(plane, tile.core, stride)[:] = cut(part, tile.core_in_window, stride)
    described = np.concatenate([some.described for some in encoded])
    return Reading(merged(finds) if finds else None, density, described, merged(adoptions) if adoptions else None)


def _kept_of(tile: Tile, found: Found) -> Found:
    """In the canvas's pixels."""
    found = found.moved(found.boxes + np.tile(tile.window[:2], 2))
    return found[near_core(found.points, tile)]


def near_core(points: np.ndarray, tile: Tile) -> np.ndarray:
    return np.all((points >= np.subtract(tile.core[:2], SEAM)) & (points < np.add(tile.core[2:], SEAM)), axis=1)


def shot_of(reader: DensityReader, canvas: np.ndarray, box: np.ndarray) -> Shot:
    """A window of the canvas around the box, from which to encode it."""
    most_high, most_wide = max(reader.backend.max_sizes, key=min)
    with_context = (np.ceil((box[2:] - box[:2]) / SIDE_MULTIPLE) + 4) * SIDE_MULTIPLE
    width, height = np.maximum(ENCODING_SIDE, with_context).astype(int)
    size = min(width, most_wide), min(height, most_high)
    window = window_around((box[:2] + box[2:]) / 2, size, (canvas.shape[1], canvas.shape[0]))
    return cut(canvas, window), box - np.tile(window[:2], 2)
