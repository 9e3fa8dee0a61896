"""ADoGT: adversarial domain generalised transformer (Gao, Wang, Liu, Dang and Okada, 2024)."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, get_args

import torch
from torch import Tensor, nn

from fastser.errors import InputError
from fastser.models.autoencoder import LATENT_WIDTH, Autoencoder
from fastser.models.images import FRAMES_PER_STEP, as_images
from fastser.nn import Clips, ConvReLU, GatedFusion, GradientReversal, SelfAttention, Slots
from fastser.nn.linear import Linear
from fastser.nn.lstm import BiLSTM
from fastser.ops.gated_fusion import Activation

Fusion = Literal["tgfm", "transformer_c", "concatenate"]

SUPERVISED_WIDTH = 16 * 64
WIDTH = 256
HEADS = 8


class ADoGTOutput(NamedTuple):
    logits: Tensor  # (batch, classes)
    embedding: Tensor  # (batch, 256), what the center loss pulls together
    domain_logits: dict[str, Tensor]  # (batch, values) for each domain attribute


class Branch(nn.Module):
    """Projects an encoder's steps to 256 values and, with `attend`, lets them see each other."""

    def __init__(self, width: int, attend: bool) -> None:
        super().__init__()
        self.project = Linear(width, WIDTH)
        self.attend = attend
        if attend:
            self.attention = SelfAttention(WIDTH, HEADS)
            self.norm = nn.LayerNorm(WIDTH)
            self.output = Linear(WIDTH, WIDTH)

    def forward(self, steps: Clips) -> Tensor:
        hidden = self.project(steps.rows.flatten(1))
        if not self.attend:
            return hidden
        return self.output(self.norm(hidden + self.attention(steps.with_rows(hidden))))


class ADoGT(nn.Module):
    """Log spectrograms in, emotion and domain logits out. No clip affects another's result.

    Its autoencoder is frozen, and starts as a wavelet transform that needs no training.

    Args:
        num_classes: The number of emotions.
        domains: The number of values of each domain attribute, such as `{"language": 2}`. Each
            gets a head behind `self.reversal`.
        fusion: How the frozen autoencoder's branch joins the supervised one: attention and a gate
            ("tgfm"), attention and concatenation ("transformer_c"), "concatenate", or None for
            the supervised branch alone.
        activation: The gate's: "tanh", "relu" or "identity".
        dropout: Between the two BiLSTM layers.
        latent_width: Leaves out the autoencoder. `forward` then needs a `latent` of this width,
            such as a pretrained speech encoder's frames.
        random_autoencoder: Starts the autoencoder from random weights, to pretrain as in the paper.
    """

    def __init__(
        self,
        num_classes: int = 2,
        domains: Mapping[str, int] | None = None,
        fusion: Fusion | None = "tgfm",
        activation: Activation = "tanh",
        dropout: float = 0.5,
        latent_width: int | None = None,
        random_autoencoder: bool = False,
    ) -> None:
        super().__init__()
        if fusion not in (*get_args(Fusion), None):
            raise InputError(f"fusion must be one of {get_args(Fusion)} or None; got {fusion!r}")
        for name, size in {"num_classes": num_classes, **(domains or {})}.items():
            if size < 2:
                raise InputError(f"{name} is {size}, but a head needs at least 2 classes")
        if taken := [name for name in domains or {} if hasattr(nn.ModuleDict(), name)]:
            raise InputError(f"domains: {taken[0]!r} names a part of every module; choose another")
        if latent_width is not None and (fusion is None or latent_width < 1):
            raise InputError(f"latent_width must be positive and have a fusion; got {latent_width}")
        attend = fusion in ("tgfm", "transformer_c")
        self.encoder = nn.Sequential(
            ConvReLU(1, 16, 5, pool=True),
            ConvReLU(16, 32, 3, pool=True),
            ConvReLU(32, 64, 3, pool=True),
        )
        self.supervised_branch = Branch(SUPERVISED_WIDTH, attend)
        encodes = fusion and not latent_width
        self.autoencoder = Autoencoder().requires_grad_(False) if encodes else None
        if self.autoencoder and not random_autoencoder:
            self.autoencoder.set_to_wavelets()
        self.latent_branch = Branch(latent_width or LATENT_WIDTH, attend) if fusion else None
        self.gate = GatedFusion(WIDTH, activation) if fusion == "tgfm" else None
        self.lstm = BiLSTM(2 * WIDTH if fusion else WIDTH, WIDTH // 2, 2, dropout)
        self.emotion_head = nn.Linear(WIDTH, num_classes)
        self.reversal = GradientReversal()
        self.domain_heads = nn.ModuleDict(
            {name: nn.Linear(WIDTH, size) for name, size in (domains or {}).items()}
        )

    def forward(
        self,
        spec: Tensor | Clips,
        frames: Tensor | Sequence[int] | None = None,
        latent: Clips | None = None,
    ) -> ADoGTOutput:
        """`spec` is (batch, frames, 129) with each clip's `frames`, at least 8, or `Clips`.

        Frames on a GPU or in a compiled graph are not checked, so that nothing waits for them: a
        clip whose count is out of range gets NaN. `latent` is `frozen_latent` of the same clips,
        for callers who have kept it, or the (frames // 8, latent_width) that take its place.
        """
        images = as_images(spec, frames)
        steps = self.encoder(images)
        fused = self.supervised_branch(steps)
        if self.latent_branch:
            if latent is not None:
                latent = _beside(steps, latent, self.latent_branch.project.in_features)
            elif self.autoencoder:
                latent = self.autoencoder.latent(images)
            else:
                raise InputError("a model with a latent_width needs the argument latent")
            both = (fused, self.latent_branch(latent))
            fused = self.gate(*both) if self.gate else torch.cat(both, dim=1)
        embedding = self.lstm(steps.with_rows(fused)).mean()
        adversarial = self.reversal(embedding)
        domain_logits = {name: head(adversarial) for name, head in self.domain_heads.items()}
        return ADoGTOutput(self.emotion_head(embedding), embedding, domain_logits)

    @torch.no_grad()
    def frozen_latent(self, spec: Tensor | Clips, frames: Tensor | None = None) -> Clips:
        """(frames // 8, 544): the frozen encoder's output, which need be computed only once."""
        if self.autoencoder is None:
            raise InputError("a model with fusion=None or a latent_width has no autoencoder")
        return self.autoencoder.latent(as_images(spec, frames)).packed()


def _beside(steps: Clips, latent: Clips, width: int) -> Clips:
    """The caller's latent, checked and in the layout of `steps`. Matching slots are not read."""
    if latent.rows.shape[1:] != (width,):
        raise InputError(f"latent must have {width} values a step; got {tuple(latent.rows.shape)}")
    latent = latent.with_rows(latent.rows.to(steps.rows.dtype))
    if isinstance(steps, Slots) and isinstance(latent, Slots) and latent.steps == steps.steps:
        return latent
    if not torch.equal(latent.lengths.cpu(), steps.lengths.cpu()):
        raise InputError(f"latent must have a step for each {FRAMES_PER_STEP} frames of spec")
    return latent.slotted(steps.steps) if isinstance(steps, Slots) else latent.packed()
