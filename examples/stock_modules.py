"""The modules that a plain PyTorch project carries with it, which the drop-ins replace."""

import torch
from torch import nn


class Spectrogram(nn.Module):
    """torchaudio's transform, at its defaults."""

    def __init__(self, n_fft, hop_length):
        super().__init__()
        self.n_fft, self.hop_length = n_fft, hop_length
        self.register_buffer("window", torch.hann_window(n_fft))

    def forward(self, waves):
        stft = torch.stft(
            waves, self.n_fft, self.hop_length, None, self.window, return_complex=True
        )
        return stft.abs().square()


class CenterLoss(nn.Module):
    """Kaiyang Zhou's definition: all distances, masked to each row's own class and clamped."""

    def __init__(self, num_classes, feat_dim, use_gpu):
        super().__init__()
        self.centers = nn.Parameter(
            torch.randn(num_classes, feat_dim).to("cuda" if use_gpu else "cpu")
        )

    def forward(self, x, labels):
        lengths = x.square().sum(1, keepdim=True) + self.centers.square().sum(1)
        distances = torch.addmm(lengths, x, self.centers.T, alpha=-2)
        own_class = labels[:, None] == torch.arange(len(self.centers), device=x.device)
        return (distances * own_class).clamp(1e-12, 1e12).sum() / len(x)


class GradientReversal(nn.Module):
    def __init__(self, lambda_):
        super().__init__()
        self.lambda_ = lambda_

    def forward(self, x):
        return x.detach() - self.lambda_ * (x - x.detach())
