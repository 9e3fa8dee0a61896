"""Write trees of files for tests, and recordings in the formats that libsndfile cannot."""

import io

import av
import numpy as np

# extension: container, codec, rate
CODECS = {
    "m4a": ("ipod", "aac", 44100),
    "mp4": ("mp4", "aac", 16000),
    "aac": ("adts", "aac", 16000),
    "webm": ("webm", "libopus", 48000),
    "mka": ("matroska", "flac", 16000),
    "wma": ("asf", "wmav2", 16000),
    "wav": ("wav", "g722", 16000),
    "wv": ("wv", "wavpack", 16000),
}
# A second of speech frames in AMR.
AMR = b"#!AMR\n" + (b"\x3c" + bytes(range(31))) * 50


class Pipe(io.BytesIO):
    def seekable(self):
        return False

    seek = tell = None


def sweep(rate, seconds=6):
    """A rising tone, so that no stretch is like another."""
    time = np.arange(round(seconds * rate)) / rate
    return (0.4 * np.sin(2 * np.pi * (200 + 40 * time) * time)).astype(np.float32)


def encode(target, container, codec, rate, seconds=6, video_seconds=0, **options):
    with av.open(target, "w", format=container, options=options) as output:
        audio = output.add_stream(codec, rate=rate, layout="mono")
        audio.codec_context.bit_rate = 48000
        if video_seconds:
            video = output.add_stream("mpeg4", rate=2, width=16, height=16)
            black = np.zeros((16, 16, 3), np.uint8)
            for frame in [
                *(av.VideoFrame.from_ndarray(black) for _ in range(2 * video_seconds)),
                None,
            ]:
                output.mux(video.encode(frame))
        frame = av.AudioFrame.from_ndarray(sweep(rate, seconds)[None], "flt", "mono")
        frame.rate, frame.pts = rate, 0
        output.mux([*audio.encode(frame), *audio.encode(None)])
    return target


def make_tree(root, names, texts=None):
    for name, text in (dict.fromkeys(names, "") | (texts or {})).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root
