"""What a batch reads: files, folders, globs, and the frames of videos and stacks."""

import glob
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ssd_deploy.errors import InputError
from ssd_deploy.files import files_under
from ssd_deploy.images import SUFFIXES, frame_count, load_image, stack_frames

VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".mts"})
OVERLAY_ENDING = ".overlay.jpg"


@dataclass(frozen=True)
class Picture:
    load: Callable[[], np.ndarray]  # left to the caller, so that photos decode on several threads
    frame: int | None = None
    time: float | None = None  # seconds since a video's first frame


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
            found.setdefault(location(file), file)
    return list(found.values())


def absolute(path: Path) -> Path:
    """Unlike `resolve`, this lets a link keep its own name."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def location(path: Path) -> Path:
    """The same for one file from any working folder, and through any linked folder."""
    return Path(os.path.realpath(path.parent)) / path.name


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def has_frames(path: Path) -> bool:
    """Whether it is a video or a stack of pages."""
    try:
        return is_video(path) or frame_count(path) > 1
    except InputError:
        return False  # reading it will name the fault


def is_single_image(paths: Sequence[Path]) -> bool:
    return len(paths) == 1 and not has_frames(paths[0])


def pictures(path: Path, every: int, channel: int | None) -> Iterator[Picture]:
    if is_video(path):
        from ssd_deploy.runtime.batch.video import video_frames

        for frame, time, pixels in video_frames(path, every):
            yield Picture(partial(load_image, pixels, channel), frame, time)
    elif has_frames(path):
        for frame, pixels in stack_frames(path, every, channel):
            yield Picture(partial(load_image, pixels), frame)
    else:
        yield Picture(partial(load_image, path, channel))


def first_image(path: Path, channel: int | None) -> np.ndarray:
    return next(pictures(path, 1, channel)).load()
