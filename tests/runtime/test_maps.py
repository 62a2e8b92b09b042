"""GeoTIFFs: objects as GeoJSON, regions from GeoJSON, and mosaics past the limit on pixels."""

import json
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import rasterio
from PIL import Image
from rasterio import warp
from rasterio.transform import Affine

from ssd_deploy import Exemplars
from ssd_deploy.images import raster
from ssd_deploy.runtime.maps import mosaic, mosaic_count
from ssd_deploy.runtime.measure.metrics import match_points
from tests.drawing import WHITE, centres, scattered, table
from tests.support import run

PIXEL = 0.05  # metres
NORTH_UP = Affine(PIXEL, 0, 500_100, 0, -PIXEL, 5_400_200)
COS, SIN = PIXEL * np.cos(0.6), PIXEL * np.sin(0.6)
TURNED = Affine(COS, SIN, 500_100, SIN, -COS, 5_400_200)
OWN_SYSTEM = "+proj=tmerc +lon_0=14.3 +x_0=500000 +ellps=GRS80 +units=m"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_map(name, pixels, transform=NORTH_UP, crs="EPSG:32633"):
    height, width, bands = pixels.shape
    with rasterio.open(
        name, "w", "GTiff", width, height, bands, crs, transform, pixels.dtype, photometric="RGB"
    ) as file:
        file.write(np.moveaxis(pixels, 2, 0))


def on_map(points, transform):
    return np.column_stack(rasterio.transform.xy(transform, *np.transpose(points)[::-1], offset="ul"))


def read_back(name):
    document = json.loads(Path(name).read_text())
    places = np.array([feature["geometry"]["coordinates"] for feature in document["features"]])
    return rasterio.CRS.from_user_input(document["crs"]["properties"]["name"]), places


@pytest.mark.parametrize(("transform", "crs"), [(NORTH_UP, "EPSG:32633"), (TURNED, OWN_SYSTEM)])
def test_each_object_lies_within_a_pixel_of_its_place_on_the_map(transform, crs):
    pixels, boxes = scattered((14, 9, WHITE), size=(224, 160))
    write_map("field.tif", pixels, transform, crs)
    run("count", "field.tif", "--boxes", *boxes[:3].ravel(), "--geojson", "found.geojson")
    stated, places = read_back("found.geojson")
    assert stated.to_dict() == rasterio.CRS.from_user_input(crs).to_dict()
    assert len(places) == len(match_points(places, on_map(centres(boxes), transform), PIXEL)[0]) == 14


def test_regions_in_longitude_and_latitude_with_a_hole_and_rasters_in_two_systems():
    pixels, boxes = scattered((12, 13, WHITE), size=(224, 160))
    write_map("a.tif", pixels, TURNED)
    write_map(
        "b.tif",
        pixels,
        Affine.translation(1e6, 0) @ TURNED,
        "+proj=tmerc +lon_0=15 +k=0.9996 +x_0=1500000 +datum=WGS84",
    )
    Image.fromarray(pixels).save("c.tif")

    def plot(name, *boxes):
        rings = [on_map(np.array(box)[[0, 1, 2, 1, 2, 3, 0, 3, 0, 1]].reshape(5, 2), TURNED).tolist() for box in boxes]
        geometry = warp.transform_geom("EPSG:32633", "EPSG:4326", {"type": "Polygon", "coordinates": rings})
        return {"type": "Feature", "properties": {"Name": name}, "geometry": geometry}

    plots = [plot("field", (0, 0, 224, 160), boxes[5]), plot("elsewhere", (900, 0, 990, 90))]
    Path("plots.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": plots}))
    words = "--boxes", *boxes[:3].ravel(), "--regions", "plots.geojson", "--geojson", "found.geojson", "--json"
    outcome = run("count", "a.tif", "b.tif", "c.tif", *words, ok=False)
    assert "c.tif has no place on a map" in outcome.err
    assert [{name: part["count"] for name, part in row["regions"].items()} for row in outcome.rows] == [
        {"field": 11}
    ] * 2
    wanted = on_map(centres(np.delete(boxes, 5, 0)), TURNED)
    for places in read_back("found.geojson")[1].reshape(2, 11, 2):
        assert len(match_points(places, wanted, 3 * PIXEL)[0]) == 11

    Path("plots.geojson").write_text(json.dumps({"type": "Polygon", "coordinates": [wanted.tolist()]}))
    assert "not longitude and latitude" in run("count", "a.tif", *words, ok=False).err


@pytest.mark.parametrize("borrowed", [False, True])
def test_a_mosaic_is_read_in_windows_and_counts_each_object_once(borrowed):
    field, boxes = scattered((60, 13, WHITE), size=(600, 200))
    pixels = np.hstack([field, table((70, 200)), np.zeros((200, 600, 3), np.uint8)])
    write_map("large.tif", pixels.astype(np.uint16) * 12 if borrowed else pixels, TURNED)
    reference, larger = scattered((6, 20, WHITE), size=(256, 192))
    Exemplars.from_image(reference, larger[:3]).save("exemplars.json")
    words = ("--exemplars", "exemplars.json") if borrowed else ("--boxes", *boxes[:3].ravel(), "--overlay", "seen.png")
    with (
        mock.patch.object(raster, "MAX_IMAGE_PIXELS", 200_000),
        mock.patch.multiple(mosaic_count, WINDOW_SIDE=384, SCALE_PROBES=1),
        mock.patch.object(mosaic.Mosaic, "__getitem__", autospec=True, side_effect=mosaic.Mosaic.__getitem__) as read,
    ):
        run("count", "large.tif", *words, "--geojson", "found.geojson")
    assert max(columns.stop - columns.start for _, (_, columns) in (call.args for call in read.call_args_list)) <= 384
    _, places = read_back("found.geojson")
    assert len(places) == len(match_points(places, on_map(centres(boxes), TURNED), 3 * PIXEL)[0]) == 60
