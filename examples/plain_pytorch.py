"""An ordinary PyTorch training script, moved to fastser by the five marked lines.

It trains a BiLSTM with a center loss and a speaker adversary on synthetic hums.
`before_and_after.py` also runs it with the marked lines undone.
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

# isort: off
from fastser import optimize  # added
from fastser.compat import Spectrogram  # was: from stock_modules import Spectrogram
from fastser.compat import GradientReversal  # was: from stock_modules import GradientReversal
from fastser.compat import ZhouCenterLoss as CenterLoss  # was: from stock_modules import CenterLoss

EMOTIONS, SPEAKERS, HOP = 4, 6, 160


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.spectrogram = Spectrogram(n_fft=400, hop_length=HOP)
        self.project = nn.Conv1d(201, 128, kernel_size=4, stride=4)
        self.lstm = nn.LSTM(128, 128, 2, batch_first=True, dropout=0.2, bidirectional=True)
        self.emotion = nn.Linear(256, EMOTIONS)
        self.speaker = nn.Sequential(GradientReversal(0.1), nn.Linear(256, SPEAKERS))

    def forward(self, waves, lengths):
        frames = self.project(self.spectrogram(waves).log1p()).tanh().mT
        steps = lengths // (4 * HOP)
        packed = pack_padded_sequence(frames, steps, batch_first=True, enforce_sorted=False)
        sequence, _ = pad_packed_sequence(self.lstm(packed)[0], batch_first=True)
        embedding = sequence.sum(1) / steps[:, None]
        return embedding, self.emotion(embedding), self.speaker(embedding)


def synthetic_batch(clips, samples):
    """The emotion sets a hum's pitch, and the speaker shifts it."""
    emotions, speakers = torch.randint(EMOTIONS, (clips,)), torch.randint(SPEAKERS, (clips,))
    lengths, times = torch.randint(samples // 3, samples, (clips,)), torch.arange(samples)
    hertz = 150 + 100 * emotions + 8 * speakers
    hums = (
        torch.sin(2 * torch.pi * hertz[:, None] * times / 16000) + torch.randn(clips, samples) / 9
    )
    return hums * (times < lengths[:, None]), lengths, emotions, speakers


def train(clips=32, samples=64000):
    """Yield the loss of one step after another."""
    torch.manual_seed(0)
    batches = [synthetic_batch(clips, samples) for _ in range(4)]
    model, center_loss = Model(), CenterLoss(EMOTIONS, 256, use_gpu=False)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    center_optimizer = torch.optim.SGD(center_loss.parameters(), lr=0.5)
    model = optimize(model)  # added

    while True:
        for waves, lengths, emotions, speakers in batches:
            embedding, emotion_logits, speaker_logits = model(waves, lengths)
            loss = F.cross_entropy(emotion_logits, emotions)
            loss += F.cross_entropy(speaker_logits, speakers)
            loss += 0.01 * center_loss(embedding, emotions)
            optimizer.zero_grad()
            center_optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            center_loss.centers.grad /= 0.01
            center_optimizer.step()
            yield loss.item()


if __name__ == "__main__":
    for step, loss in zip(range(20), train(), strict=False):
        print(f"step {step:2}: loss {loss:.4f}")
