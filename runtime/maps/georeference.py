"""Where a GeoTIFF's pixels lie in its own coordinate system."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ssd_deploy.errors import InputError, require

LONGITUDE_LATITUDE = "urn:ogc:def:crs:OGC:1.3:CRS84"
BLOCK_CACHE_BYTES = 128 << 20  # GDAL would otherwise fill a twentieth of the machine's memory


@dataclass(frozen=True)
class Georeference:
    crs: str  # as GeoJSON names it: a URN, or WKT for a system that has no code
    transform: list[float]  # a to f: east = a x + b y + c, and north = d x + e y + f

    @classmethod
    def of(cls, path: Path) -> "Georeference":
        with opened(path) as raster:
            if not raster.crs or raster.transform.is_identity:
                raise InputError(f"{path} has no place on a map. It needs a coordinate system and a geotransform.")
            return cls(_crs_name(raster.crs), list(raster.transform)[:6])

    def to_map(self, points: np.ndarray, crs: str) -> np.ndarray:
        """[N, 2]. The pixel at column 0 and row 0 reaches from 0, 0 to 1, 1."""
        matrix = np.reshape(self.transform, (2, 3))
        return _reprojected(points @ matrix[:, :2].T + matrix[:, 2], self.crs, crs)

    def to_pixels(self, points: np.ndarray, crs: str) -> np.ndarray:
        matrix = np.reshape(self.transform, (2, 3))
        return np.linalg.solve(matrix[:, :2], (_reprojected(points, crs, self.crs) - matrix[:, 2]).T).T


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    rasterio = require("rasterio", "maps")
    try:
        with warnings.catch_warnings(), rasterio.Env(GDAL_CACHEMAX=BLOCK_CACHE_BYTES):
            warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
            # Other drivers, such as VRT, would read whatever files and addresses the file names.
            with rasterio.open(path.absolute(), driver="GTiff") as raster:
                _check_upright(path)
                yield raster
    except rasterio.errors.RasterioError as error:
        raise InputError(f"{path} cannot be read as a GeoTIFF: {error.__cause__ or error}") from error


def _check_upright(path: Path) -> None:
    """Maps ignore the orientation tag, which the counted picture follows."""
    from tifffile import TiffFile

    with TiffFile(path) as tiff:
        if tiff.pages.first.tags.valueof("Orientation", 1) != 1:
            raise InputError(f"{path} has an orientation tag, which maps ignore. Save it without one.")


def _crs_name(crs: Any) -> str:
    authority = crs.to_authority(confidence_threshold=90)
    if authority in (("EPSG", "4326"), ("OGC", "CRS84")):
        return LONGITUDE_LATITUDE
    return "urn:ogc:def:crs:{}::{}".format(*authority) if authority else crs.to_wkt()


def _reprojected(points: np.ndarray, source: str, target: str) -> np.ndarray:
    if source == target or not len(points):
        return points
    rasterio, warp = require("rasterio", "maps"), require("rasterio.warp", "maps")
    try:
        with rasterio.Env():
            return np.column_stack(warp.transform(source, target, *points.T))
    except Exception as error:  # GDAL's errors share no public base class
        raise InputError(f"coordinates in {source[:60]} cannot be brought to {target[:60]}: {error}") from error
