"""ADoGT's front end as a module."""

from collections.abc import Sequence

from torch import Tensor, nn

from fastser.ops.spectrogram import MaxFrames, spectrogram


class Spectrogram(nn.Module):
    """`fastser.spectrogram` with fixed settings. It has no parameters and no state."""

    def __init__(self, scale: str = "log", max_frames: MaxFrames = "auto") -> None:
        super().__init__()
        self.scale = scale
        self.max_frames = max_frames

    def forward(
        self, waves: Tensor | Sequence[Tensor], lengths: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """(clips, samples) or a list of clips -> (clips, frames, 129) and (clips,) frames."""
        return spectrogram(waves, lengths, self.scale, self.max_frames)

    def extra_repr(self) -> str:
        return f"scale={self.scale!r}, max_frames={self.max_frames!r}"
