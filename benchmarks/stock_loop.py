"""Training and prediction from files as one would write them in plain PyTorch: the peer."""

import soundfile
import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader, Dataset

from fastser.diagnostics.stock import StockADoGT
from fastser.methods.network.front_end import conditioned  # Plain PyTorch, so both share it.

WINDOW = torch.hamming_window(256, periodic=False)
MOST_SAMPLES = 89_728  # 700 frames. The rest of a longer clip is dropped.


def read_spectrogram(path):
    """(at most 700, 129), from a 16 kHz mono file."""
    wave = torch.from_numpy(soundfile.read(path, dtype="float32", frames=MOST_SAMPLES)[0])
    spectrum = torch.stft(wave, 256, 128, window=WINDOW, center=False, return_complex=True)
    spec = (spectrum.abs() + 1e-6).log().T
    [speech], [(start, end)] = conditioned(spec[None], torch.tensor([len(spec)]))
    return speech[start:end]


class Recordings(Dataset):
    """Each clip's spectrogram, padded to 700 frames, with its length and its targets."""

    def __init__(self, paths, *targets):
        self.rows = list(zip(paths, *targets, strict=True))

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        path, *targets = self.rows[index]
        spec = read_spectrogram(path)
        return F.pad(spec, (0, 0, 0, 700 - len(spec))), len(spec), *targets


def train_epoch(paths, labels, genders, batch_size):
    """A new model after one pass over the clips, with ADoGT's three losses."""
    model = StockADoGT(2, {"gender": 2}).to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adadelta([p for p in model.parameters() if p.requires_grad])
    centers = torch.zeros(2, 256)
    for spec, frames, label, gender in DataLoader(
        Recordings(paths, labels, genders), batch_size, shuffle=True
    ):
        output = model(spec, frames)
        offsets = output.embedding - centers[label]
        loss = (
            0.7 * F.cross_entropy(output.logits, label) + 0.3 * offsets.square().sum(1).mean() / 16
        )
        loss = loss + 0.1 * F.cross_entropy(output.domain_logits["gender"], gender)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        sums = torch.zeros_like(centers).index_add_(0, label, offsets.detach())
        centers += 0.5 * sums / (1 + label.bincount(minlength=2))[:, None]
    return model.eval()


@torch.inference_mode()
def predict(model, paths, batch_size=4):
    """(clips, classes) probabilities. Small batches stay in the cache, and are the fastest."""
    batches = DataLoader(Recordings(paths), batch_size)
    return torch.cat([model(spec, frames).logits.softmax(-1) for spec, frames in batches])


@torch.inference_mode()
def predict_unpadded(model, paths):
    """The same, one clip at a time at its own length."""
    specs = map(read_spectrogram, paths)
    logits = [model(spec[None], torch.tensor([len(spec)])).logits for spec in specs]
    return torch.cat(logits).softmax(-1)
