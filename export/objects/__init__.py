"""The object stage: a second, small ONNX graph that turns the network's maps into whole objects.

It is written only here, and ONNX Runtime runs it beside every backend. Axes: M boxes, N candidates, C classes,
K examples of a class, P sample points. This file does not import `onnx`, so that counting need not.
"""

from ssd_deploy.config import APPEARANCE_WIDTH

INPUTS = ("image", "density", "centres", "appearance", "boxes", "examples", "groups")
# The outputs that have a row for each candidate.
TABLE = ("object_boxes", "classes", "chances", "shares", "counted", "left_out", "looks", "unlikeness")
PLACES = 3  # in a pile, one peak may stand for this many objects
SAME_AT = 4.0  # unlikeness is the log odds that two objects are of different kinds, plus this

# What an object looks like: each trait's columns, in a row of `looks`. The scorer weighs the traits.
_widths = {"appearance": APPEARANCE_WIDTH, "hue": 2, "brightness": 1, "texture": 1, "size": 1, "slenderness": 1}
_stops = [sum(list(_widths.values())[: i + 1]) for i in range(len(_widths))]
TRAITS = {name: slice(stop - width, stop) for (name, width), stop in zip(_widths.items(), _stops, strict=True)}
LOOK_SIZE = _stops[-1]

# A described example is its look, followed by these.
FOUND_SIDES, DRAWN_SIDES = slice(LOOK_SIZE, LOOK_SIZE + 2), slice(LOOK_SIZE + 2, LOOK_SIZE + 4)  # logarithms
STRENGTH, MASS = LOOK_SIZE + 4, LOOK_SIZE + 5  # the logit of its centre, and the density in its box
EXAMPLE_SIZE = LOOK_SIZE + 6
