"""Procedural objects. Each design is a set of traits, and draws as many individuals as are asked for, in RGBA."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from ssd_deploy.training.scenes.dice import Dice
from ssd_deploy.training.scenes.materials import Materials

SIDE = 64
Y, X = np.mgrid[-1.1 : 1.1 : SIDE * 1j, -1.1 : 1.1 : SIDE * 1j].astype(np.float32)[..., None]
LEAF = np.array([50.0, 72, 42])
MARKS = ("", "", "", "spot", "ring", "core", "half", "band", "pips", "rim")


@dataclass
class Solid:
    """A shaded rounded body, such as a ball, pill, seed, cell, bubble or the end of a pipe."""

    thinness: float
    squareness: float
    taper: float
    dome: float
    light: np.ndarray
    ambient: float
    gloss: float
    polish: float
    body: np.ndarray
    ink: np.ndarray
    pattern: float
    lumps: float
    blush: float
    bend: float
    softness: float  # of the outline
    mark: str
    mark_at: float
    heading: float

    # A look-alike differs in one or two of these.
    TELLING = ("body", "body", "body", "mark", "mark", "ink", "thinness", "squareness", "pattern")
    # These are the same for all individuals, however varied.
    SHARED = ("light", "heading")

    @classmethod
    def pick(cls, dice: Dice) -> "Solid":
        light = np.array([dice.uniform(-0.7, 0.7), dice.uniform(-0.9, 0.3), 0.8], np.float32)
        return cls(
            thinness=dice.among(1, 1, 1, dice.uniform(0.7, 1), dice.uniform(0.4, 1), dice.uniform(0.15, 0.45)),
            squareness=dice.among(2, 2, 2, dice.uniform(2, 7)),
            taper=dice.sometimes(0.15, 0.8),
            dome=dice.among(1, 1, dice.uniform(0.15, 1)),
            light=light / np.linalg.norm(light),
            ambient=dice.among(dice.uniform(0.15, 0.75), dice.uniform(0.15, 0.75), dice.uniform(0.8, 1.05)),
            gloss=dice.sometimes(0.5, 220),
            polish=dice.log_uniform(8, 120),
            body=dice.colour(),
            ink=dice.colour(),
            pattern=dice.sometimes(0.55, 0.7),
            lumps=dice.sometimes(0.5, 0.08),
            blush=dice.sometimes(0.4, 0.4),
            bend=dice.sometimes(0.25, 0.4),
            softness=dice.among(1, 1, 1, dice.uniform(1, 6), dice.uniform(3, 13)),
            mark=dice.choice(MARKS),
            mark_at=dice.uniform(0.2, 0.8),
            heading=dice.among(0, math.pi / 2, math.pi / 2, dice.uniform(0, math.pi)),
        )

    def draw(self, dice: Dice, materials: Materials, spin: float) -> np.ndarray:
        """It turns inside its own picture, so that the light stays where it is."""
        angle = self.heading + dice.uniform(-spin, spin)
        cos, sin, room = math.cos(angle), math.sin(angle), 1.3 if self.squareness > 2.4 else 1
        along = (X * cos + Y * sin) * room
        across = ((Y * cos - X * sin) * room - self.bend * (1 - self.thinness) * along**2) / self.thinness
        across = across * (1 + self.taper) / (1 + self.taper * along.clip(-1, 1))
        radius = (np.abs(along) ** self.squareness + np.abs(across) ** self.squareness) ** (1 / self.squareness)
        radius = radius + self.lumps * dice.clouds(SIDE, 4)

        inked = 0.85 * self._marked(dice, along, across, radius) + self.blush * dice.clouds(SIDE, 3).clip(0)
        albedo = self.body * (1 - self.pattern) + self.pattern * materials.texture(dice, SIDE, SIDE)
        albedo += (self.ink - albedo) * inked.clip(0, 1)
        slope = self.dome * radius.clip(0, 1) ** (2 / self.dome - 1) / (np.hypot(along, across) + 1e-3)
        normal_x, normal_y = (along * cos - across * sin) * slope, (along * sin + across * cos) * slope
        normal_z = np.sqrt((1 - normal_x**2 - normal_y**2).clip(0))
        lit = (normal_x * self.light[0] + normal_y * self.light[1] + normal_z * self.light[2]).clip(0, 1)
        rgb = albedo * (self.ambient + (1.1 - self.ambient) * lit) + self.gloss * lit**self.polish
        return _trimmed(rgb, (1 - radius) * max(1.5, self.thinness * SIDE / 3 / self.softness))

    def _marked(self, dice: Dice, along: np.ndarray, across: np.ndarray, radius: np.ndarray) -> np.ndarray:
        if self.mark in ("spot", "pips"):
            count, reach = (1, self.mark_at / 3) if self.mark == "spot" else (dice.randint(1, 6), 0.13)
            centres = dice.arrays.normal(0, 0.33, (2, count))
            return (np.hypot(along - centres[0], across - centres[1]) < reach).any(2, keepdims=True)
        return {
            "": np.zeros_like(radius),
            "ring": np.abs(radius - self.mark_at) < 0.08,
            "core": (6 * (self.mark_at - radius) + 0.5).clip(0, 1),
            "half": along > self.mark_at - 0.4,
            "band": np.abs(along + dice.gauss(0, 0.15)) < self.mark_at * 0.7,
            "rim": radius > 0.95 - self.mark_at / 4,
        }[self.mark]


@dataclass
class Tuft:
    """A ragged, grainy clump, such as a tree's crown, a bush or a mould."""

    body: np.ndarray
    ragged: float
    fringe: int  # bumps across the outline's noise
    grain: float
    leaves: int  # bumps across the grain
    slope: np.ndarray  # of the light
    photo: float  # 0..1, which background gives it its texture; below 0, none does

    TELLING = ("body", "body", "grain")
    SHARED = ("slope", "photo")

    @classmethod
    def pick(cls, dice: Dice) -> "Tuft":
        return cls(
            body=dice.among(dice.colour(), dice.colour() / 2, LEAF * dice.arrays.uniform(0.5, 1.5) + dice.colour() / 8),
            ragged=dice.uniform(0.03, 0.22),
            fringe=dice.randint(5, 24),
            grain=dice.uniform(0.05, 0.35),
            leaves=dice.randint(8, 36),
            slope=dice.arrays.normal(0, 0.2, 2),
            photo=dice.uniform(-0.7, 1),
        )

    def draw(self, dice: Dice, materials: Materials, spin: float) -> np.ndarray:
        radius = 1.15 * np.hypot(X, Y) + self.ragged * dice.clouds(SIDE, self.fringe)
        shade = 1 + self.slope[0] * X + self.slope[1] * Y + self.grain * dice.clouds(SIDE, self.leaves)
        if self.photo < 0 or not materials.backgrounds:
            return _trimmed(self.body * shade, (1 - radius) * 8)
        # What is ground in one photo, such as foliage, is an object in another.
        return _trimmed(materials.swatch(dice, self.photo, SIDE) * (1 + shade) / 2, (1 - radius) * 8)


@dataclass
class Panel:
    """A rectangle with one frame and a face of its own, such as a key, a stamp, a packet or a window."""

    size: tuple[int, int]
    rim: np.ndarray
    face: np.ndarray
    ink: np.ndarray
    picture: float
    border: int
    lettered: bool
    label: float  # the share of its height that a printed label takes

    TELLING = ("face", "face", "rim", "lettered", "label")
    SHARED = ()

    @classmethod
    def pick(cls, dice: Dice) -> "Panel":
        short = round(SIDE / dice.among(dice.log_uniform(1, 2), dice.log_uniform(1, 3), dice.log_uniform(2.5, 6)))
        return cls(
            size=dice.among((SIDE, short), (short, SIDE)),
            rim=dice.colour(),
            face=dice.colour(),
            ink=dice.colour(),
            picture=dice.among(1, dice.random(), 0.1, 0),
            border=min(dice.randint(0, 5), short // 4),
            lettered=dice.chance(0.4),
            label=dice.sometimes(0.35, 0.5),
        )

    def draw(self, dice: Dice, materials: Materials, spin: float) -> np.ndarray:
        width, height = self.size
        rgb = np.full((height, width, 3), self.rim, np.uint8)
        inner = rgb[self.border : height - self.border, self.border : width - self.border]
        picture = materials.texture(dice, inner.shape[1], inner.shape[0], 0.15)
        inner[:] = self.face * (1 - self.picture) + self.picture * picture
        inner[round(len(inner) * (1 - self.label)) :] = self.ink
        if self.lettered:
            letter, at = chr(dice.randint(ord("A"), ord("Z"))), (width // 4, 3 * height // 4)
            cv2.putText(rgb, letter, at, cv2.FONT_HERSHEY_SIMPLEX, min(self.size) / 42, (255 - self.face).tolist(), 2)
        return _trimmed(rgb, np.ones((height, width, 1)))


@dataclass
class Rod:
    """A long body that lies along x, such as a pipe, a pencil, a plank or a nail."""

    aspect: float
    body: np.ndarray
    ink: np.ndarray
    roundness: float
    tip: float  # the share of its length that has another colour
    ribs: float
    pattern: float

    TELLING = ("body", "body", "tip", "ribs")
    SHARED = ("aspect",)

    @classmethod
    def pick(cls, dice: Dice) -> "Rod":
        return cls(
            aspect=dice.among(dice.uniform(2.5, 4), dice.log_uniform(3, 14)),
            body=dice.colour(),
            ink=dice.colour(),
            roundness=dice.sometimes(0.65, 0.8),
            tip=dice.sometimes(0.4, 0.25),
            ribs=dice.sometimes(0.25, 0.3),
            pattern=dice.sometimes(0.4, 0.5),
        )

    def draw(self, dice: Dice, materials: Materials, spin: float) -> np.ndarray:
        width, height = 2 * SIDE, round(2 * SIDE / self.aspect)
        across, along = np.mgrid[-1 : 1 : height * 1j, 0 : 1 : width * 1j][..., None]
        albedo = self.body * (1 - self.pattern) + self.pattern * materials.texture(dice, width, height)
        shade = (1 - self.roundness * (across + 0.2) ** 2 / 1.5) * (1 + self.ribs * np.sin(along * 90))
        return _trimmed(np.where(along < self.tip, self.ink, albedo) * shade, np.ones((height, width, 1)))


Design = Solid | Tuft | Panel | Rod


def sides_of(face: np.ndarray, depth: np.ndarray, shade: float) -> np.ndarray:
    """What lies behind the face of a body that reaches back by `depth` times its size. It is centred as the face is.

    Each side that shows repeats the face, foreshortened.
    """
    size = np.array(face.shape[1::-1])
    shift = np.rint(depth * size.min()).astype(int)
    corner, canvas = np.abs(shift), (size + 2 * np.abs(shift)).tolist()
    sides = np.zeros((*canvas[::-1], 4), np.uint8)
    for x, y in np.rint(np.linspace(corner + shift, corner, np.abs(shift).max() + 1)).astype(int):
        swept = sides[y : y + size[1], x : x + size[0], 3]
        np.maximum(swept, face[..., 3], out=swept)
    sides[..., :3] = cv2.mean(face, face[..., 3])[:3]
    for axis in np.flatnonzero(shift):
        matrix = np.column_stack([np.eye(2), corner])
        matrix[:, axis] = shift / size[axis]
        matrix[axis, 2] += size[axis] * (shift[axis] > 0)
        side = cv2.warpAffine(face, matrix, canvas)
        np.copyto(sides[..., :3], side[..., :3], where=side[..., 3:] > 200)
    sides[..., :3] = cv2.convertScaleAbs(sides[..., :3], alpha=shade)
    return sides


def _trimmed(rgb: np.ndarray, cover: np.ndarray) -> np.ndarray:
    look = np.dstack([rgb, 255 * cover]).clip(0, 255).astype(np.uint8)
    left, top, width, height = cv2.boundingRect(look[..., 3])
    return look[top : top + height, left : left + width]
