"""What a batch reads: files, folders, globs, and the frames of videos."""

import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from ssd_deploy.errors import InputError
from ssd_deploy.images import SUFFIXES, files_under, load_image

VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".mts"})
OVERLAY_ENDING = ".overlay.jpg"


def expand(arguments: Sequence[str]) -> list[Path]:
    """In the order given, each file once. A name that matches nothing stays, to be reported as a bad file."""
    readable, found = SUFFIXES | VIDEO_SUFFIXES, dict[Path, Path]()
    for argument in arguments:
        path = Path(argument)
        named = [path] if path.exists() else [Path(match) for match in sorted(glob.glob(argument, recursive=True))]  # noqa: PTH207
        files = [file for match in named for file in (files_under(match, readable) if match.is_dir() else [match])]
        if not path.is_file():
            files = [
                file for file in files if file.suffix.lower() in readable and not file.name.endswith(OVERLAY_ENDING)
            ]
        if path.is_dir() and not files:
            raise InputError(f"{path} holds no images or videos.")
        for file in files or [path]:
            found.setdefault(absolute(file), file)
    return list(found.values())


def absolute(path: Path) -> Path:
    """Unlike `resolve`, this lets a link keep its own name."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def is_single_image(paths: Sequence[Path]) -> bool:
    return len(paths) == 1 and not is_video(paths[0])


def first_image(path: Path) -> np.ndarray:
    return next(frames(path, 1))[1] if is_video(path) else load_image(path)


def frames(path: Path, every: int) -> Iterator[tuple[int, np.ndarray]]:
    """Every Nth frame, upright and RGB, with its number from 0."""
    if not path.is_file():
        raise InputError(f"{path} cannot be read: there is no such file.")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # quiet; the error below says what matters
    video = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)
    try:
        stated, number = video.get(cv2.CAP_PROP_FRAME_COUNT), 0
        while video.grab():
            if number % every == 0:
                decoded, frame = video.retrieve()
                if not decoded:
                    break
                yield number, cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
            number += 1
    finally:
        video.release()
    if not number:
        raise InputError(f"{path} is not a video that can be decoded.")
    # Some containers only estimate their length.
    if number < 0.9 * stated - 2:
        raise InputError(f"{path} is truncated: it ends at frame {number} of {stated:.0f}.")
