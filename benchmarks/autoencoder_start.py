"""Compare the starts of ADoGT's frozen autoencoder in a plain training loop.

python -m benchmarks.autoencoder_start CORPUS SEED...

Each seed holds out a third of the speakers, and both starts see the same batches.
"""

import sys

import torch
import torch.nn.functional as F

import fastser
from fastser.data import select_task, uar

CLASSES = ["anger", "happiness", "neutral", "sadness"]
STEPS, BATCH = 150, 16


def score(spec, frames, labels, is_test, seed, random_autoencoder):
    torch.manual_seed(seed)
    model = fastser.ADoGT(len(CLASSES), random_autoencoder=random_autoencoder)
    optimizer = torch.optim.Adam(model.parameters(), 3e-4)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, STEPS)
    for _ in range(STEPS):
        batch = torch.multinomial(~is_test / labels.bincount()[labels], BATCH)
        optimizer.zero_grad()
        F.cross_entropy(model(spec[batch], frames[batch]).logits, labels[batch]).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        return uar(labels[is_test], model.eval()(spec[is_test], frames[is_test]).logits.argmax(1))


if __name__ == "__main__":
    table, _ = select_task(fastser.load_corpus(sys.argv[1]), classes=CLASSES)
    spec, frames = fastser.spectrogram([fastser.load_audio(path) for path in table["path"]])
    labels = torch.tensor(table["label"].to_numpy())
    speakers = torch.tensor(table["speaker"].factorize()[0])
    for seed in map(int, sys.argv[2:]):
        task = spec, frames, labels, speakers % 3 == seed % 3, seed
        print(f"Seed {seed}: UAR {score(*task, False):.1f}, from random {score(*task, True):.1f}")
