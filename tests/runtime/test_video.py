import numpy as np
import pytest

from ssd_deploy.errors import InputError
from ssd_deploy.runtime.batch.video import video_frames
from tests.runtime.videos import RATE, write_video

STEADY, UNEVEN = list(range(25)), [0, 1, 2, 3, 10, 11, 30, 31, 32, 60, 61, 90]
VIDEOS = {
    "uneven.mkv": ("libx264", UNEVEN, {}),
    "uneven.webm": ("libvpx", UNEVEN, {}),
    "uneven.avi": ("mpeg4", UNEVEN, {}),
    "longer sound.mkv": ("libx264", STEADY, {"sound": ("libopus", 2)}),
    "longer sound.mp4": ("libx264", UNEVEN, {"sound": ("aac", 5), "movflags": "faststart"}),
    "steady.mkv": ("mpeg4", STEADY, {}),
    "steady.avi": ("mjpeg", STEADY, {}),
    "steady.mpg": ("mpeg2video", STEADY, {}),
    "steady.mpeg": ("mpeg1video", STEADY, {}),
    "steady.mts": ("libx264", STEADY, {}),
    "steady.wmv": ("wmv2", STEADY, {}),
}


@pytest.mark.parametrize("name", VIDEOS)
def test_a_whole_video_gives_every_frame_and_a_cut_one_is_reported(name, tmp_path):
    codec, ticks, options = VIDEOS[name]
    frames = np.random.default_rng(0).integers(0, 255, (len(ticks), 96, 96, 3), np.uint8)
    write_video(path := tmp_path / name, codec, frames, ticks, **options)
    assert [found[:2] for found in video_frames(path, 1)] == [(n, tick / RATE) for n, tick in enumerate(ticks)]
    whole = path.read_bytes()
    for share in (0.91, 0.5):
        path.write_bytes(whole[: int(len(whole) * share)])
        given = []
        with pytest.raises(InputError, match="truncated"):
            given.extend(video_frames(path, 1))
        assert 0 < len(given) < len(ticks)


@pytest.mark.parametrize("turns", [1, 2, -1])
def test_phone_video_is_upright(turns, tmp_path):
    upright = np.zeros((96, 64, 3), np.uint8)
    upright[:32, :16] = 255
    write_video(path := tmp_path / "phone.mov", "libx264", [np.rot90(upright, -turns)], rotation=90 * turns)
    ((_, _, pixels),) = video_frames(path, 1)
    assert np.array_equal(pixels > 128, upright > 128)


def test_tags_need_not_be_utf_8(tmp_path):
    write_video(path := tmp_path / "a.mkv", "mpeg4", [np.zeros((64, 64, 3), np.uint8)] * 3)
    whole = path.read_bytes()
    assert b"Lavf" in whole
    path.write_bytes(whole.replace(b"Lavf", b"caf\xe9"))
    assert len(list(video_frames(path, 1))) == 3
