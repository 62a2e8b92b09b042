from fractions import Fraction

import av
import numpy as np

RATE = 25


def write_video(path, codec, frames, ticks=None, sound=None, rotation=0, **options):
    """`ticks` are the frames' times in 25ths of a second. `sound` is a codec and a length in seconds."""
    with av.open(str(path), "w", options=options) as container:
        video = container.add_stream(codec, rate=RATE)
        video.cctx.height, video.cctx.width = frames[0].shape[:2]
        video.cctx.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if rotation:
            video.set_display_rotation(rotation)
        audio = sound and container.add_stream(sound[0], rate=48000, layout="mono")
        for tick, pixels in zip(ticks or range(len(frames)), frames, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels))
            frame.pts, frame.time_base = tick, Fraction(1, RATE)
            container.mux(video.encode(frame))
        container.mux(video.encode())
        if audio:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 48000 * sound[1]), np.int16), layout="mono")
            silence.sample_rate, silence.pts = 48000, 0
            container.mux(audio.encode(silence) + audio.encode())
