"""Where frames lie. Frame t starts at sample `t * HOP`, whatever its length."""

SAMPLE_RATE = 16_000
HOP = 160
SPECTRAL_FRAME = 400
PITCH_FRAME = 960


def count_frames(samples: int) -> int:
    """How many frames of the longer kind fit; every contour stops there."""
    return max(0, 1 + (samples - PITCH_FRAME) // HOP)
