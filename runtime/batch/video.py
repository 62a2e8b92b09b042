"""The frames of a video, through PyAV, and whether the file was whole."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
import numpy as np

from ssd_deploy.errors import InputError

# These state no length; FFmpeg's is a guess from what the file holds.
ENDLESS_FORMATS = ("mpeg", "mpegts", "mpegvideo")
LEAST_SLACK = 0.05  # seconds


@dataclass
class Track:
    """How far one stream's packets reach, in seconds."""

    is_video: bool
    latest: float = 0
    duration: float = 0  # of the latest packet; 0 if it states none
    longest_step: float = 0

    def add(self, packet: Any) -> None:
        stamp = packet.dts if packet.pts is None else packet.pts
        if stamp is not None and (start := float(stamp * packet.time_base)) >= self.latest:
            self.longest_step = max(self.longest_step, start - self.latest)
            self.latest, self.duration = start, float((packet.duration or 0) * packet.time_base)

    @property
    def reach(self) -> float:
        """The greatest length that a whole file with these packets could state."""
        if not self.duration:
            return self.latest + self.longest_step + LEAST_SLACK
        # A sound encoder pads by a packet or two.
        return self.latest + self.duration + max(LEAST_SLACK, self.duration * (0.5 if self.is_video else 2))


def video_frames(path: Path, every: int) -> Iterator[tuple[int, float | None, np.ndarray]]:
    """Every Nth frame, upright and RGB, with its number from 0 and its seconds since the first.

    Damaged frames are left out, and raise an error once the rest have been given.
    """
    if not path.is_file():
        raise InputError(f"{path} cannot be read: there is no such file.")
    number, damaged, first_time = 0, 0, None
    try:
        with av.open(str(path.absolute())) as container:
            if not (stream := container.streams.best("video")):
                raise InputError(f"{path} holds no video.")
            tracks = {each.index: Track(each.type == "video") for each in container.streams}
            for frame in _decoded(container, stream, tracks):
                if frame is None or frame.is_corrupt:
                    damaged += 1
                elif number % every == 0:
                    first_time = frame.time if first_time is None else first_time
                    time = None if frame.time is None else round(frame.time - first_time, 3)
                    yield number, time, _upright(frame)
                number += 1
            stated, last_time = _stated_length(container, stream), tracks[stream.index].latest
    except av.FFmpegError as error:
        fault = f"is truncated or damaged after frame {number - 1}" if number else "is not a video that can be decoded"
        raise InputError(f"{path} {fault} ({error.strerror}).") from error
    if number == damaged:
        raise InputError(f"{path} is not a video that can be decoded.")
    if stated > max(track.reach for track in tracks.values()):
        raise InputError(f"{path} is truncated: it ends at {last_time:.2f} s of {stated:.2f} s.")
    if damaged:
        raise InputError(f"{path} is truncated or damaged: {damaged} of its {number} frames cannot be decoded.")


def _decoded(container: Any, stream: Any, tracks: dict[int, Track]) -> Iterator[Any]:
    """The stream's frames, with None for one that is lost. All packets are noted, since sound may outlast it."""
    for packet in container.demux():
        tracks[packet.stream.index].add(packet)
        if packet.stream.index != stream.index:
            continue
        try:
            yield from [None] if packet.is_corrupt else packet.decode()
        except av.InvalidDataError:
            yield None


def _stated_length(container: Any, stream: Any) -> float:
    if container.format.name == "avi":  # FFmpeg scales its duration to what is left of the file
        return float(stream.frames * stream.time_base)
    return 0 if container.format.name in ENDLESS_FORMATS else (container.duration or 0) / av.time_base


def _upright(frame: Any) -> np.ndarray:
    return np.ascontiguousarray(np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90)))
