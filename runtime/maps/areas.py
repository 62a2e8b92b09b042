"""Regions from GeoJSON, which lie on the map and so fit any GeoTIFF that shows them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ssd_deploy.boxes import Regions, tidy_name
from ssd_deploy.boxes.regions import gathered, with_holes
from ssd_deploy.errors import InputError
from ssd_deploy.runtime.counting.regions import touches
from ssd_deploy.runtime.maps.georeference import LONGITUDE_LATITUDE, Georeference, opened

NAME_PROPERTIES = ("name", "label", "id", "fid")


@dataclass(frozen=True)
class Areas:
    crs: str
    regions: Regions  # in that system

    @classmethod
    def from_geojson(cls, document: dict[str, Any]) -> "Areas":
        features = document["features"] if document["type"] == "FeatureCollection" else [document]
        regions = gathered(
            (_name(feature, number), polygon)
            for number, feature in enumerate(features, 1)
            for polygon in _polygons(feature.get("geometry", feature), number)
        )
        crs = document["crs"]["properties"]["name"] if document.get("crs") else LONGITUDE_LATITUDE
        farthest = np.max([np.abs(polygon).max(0) for some in regions.values() for polygon in some], axis=0)
        if crs == LONGITUDE_LATITUDE and (farthest > (360, 90)).any():
            raise InputError("its coordinates are not longitude and latitude, and it names no other system in 'crs'.")
        return cls(crs, regions)

    def on(self, path: Path) -> Regions:
        """Those that this raster shows, in its pixels."""
        place = Georeference.of(path)
        with opened(path) as raster:
            frame = 0, 0, raster.width, raster.height
        regions = {name: [place.to_pixels(p, self.crs) for p in some] for name, some in self.regions.items()}
        if shown := {name: some for name, some in regions.items() if any(touches(p, frame) for p in some)}:
            return shown
        raise InputError(f"none of the regions lies on {path}.")


def _name(feature: dict[str, Any], number: int) -> str:
    properties = {key.lower(): value for key, value in (feature.get("properties") or {}).items()}
    given = [*map(properties.get, NAME_PROPERTIES), feature.get("id")]
    return next((str(name) for name in given if name is not None and tidy_name(str(name))), f"region {number}")


def _polygons(geometry: dict[str, Any] | None, number: int) -> Iterator[np.ndarray]:
    if not geometry or geometry["type"] not in ("Polygon", "MultiPolygon"):
        raise InputError(f"feature {number} is {'a ' + geometry['type'] if geometry else 'empty'}, not a polygon.")
    for rings in [geometry["coordinates"]] if geometry["type"] == "Polygon" else geometry["coordinates"]:
        outline, *holes = (np.array(ring, float)[:, :2] for ring in rings)
        yield with_holes(outline, holes)
