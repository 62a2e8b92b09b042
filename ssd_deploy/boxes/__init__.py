"""Boxes and regions as people type them, save them and pass them."""

from ssd_deploy.boxes.forms import parse_box_text, parse_boxes
from ssd_deploy.boxes.geometry import fit_boxes
from ssd_deploy.boxes.regions import NAMELESS, Regions, parse_region, parse_regions, polygons_of
from ssd_deploy.boxes.rows import ORDER, UNNAMED, Classes, tidy_name

__all__ = [
    "NAMELESS",
    "ORDER",
    "UNNAMED",
    "Classes",
    "Regions",
    "fit_boxes",
    "parse_box_text",
    "parse_boxes",
    "parse_region",
    "parse_regions",
    "polygons_of",
    "tidy_name",
]
