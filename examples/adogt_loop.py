"""ADoGT in a training loop of your own, on two synthetic corpora. The target has no labels."""

import tempfile

import torch
import torch.nn.functional as F

import fastser
from fastser.data.synthetic import synthesise_corpora

STEPS, BATCH = 60, 16
torch.manual_seed(0)

with tempfile.TemporaryDirectory() as folder:
    table = synthesise_corpora(folder, corpora=2, seconds=0.6)  # Or fastser.load_corpus(path).
    spec, frames = fastser.spectrogram([fastser.load_audio(path) for path in table["path"]])

arousal = torch.tensor(table["emotion"].isin(["anger", "happiness"]).tolist()).long()
corpus = torch.tensor(table["corpus"].factorize()[0])
is_target = corpus == 1
is_test = is_target & (torch.rand(len(table)) < 0.3)
labels = arousal.masked_fill(is_target, -1)  # Both losses pass over a label of -1.

model = fastser.ADoGT(num_classes=2, domains={"corpus": 2})
center_loss = fastser.nn.CenterLoss(num_classes=2, feat_dim=256)


def batches(count):
    """Half labelled source clips, half unlabelled target clips."""
    pools = (~is_target).nonzero()[:, 0], (is_target & ~is_test).nonzero()[:, 0]
    for _ in range(count):
        yield torch.cat([pool[torch.randperm(len(pool))[: BATCH // 2]] for pool in pools])


optimizer = torch.optim.Adam(model.parameters(), lr=3e-4)
for step, batch in enumerate(batches(STEPS)):
    model.reversal.coefficient = step / STEPS
    out = model(spec[batch], frames[batch])
    loss = (
        0.7 * F.cross_entropy(out.logits, labels[batch], ignore_index=-1)
        + 0.3 * center_loss(out.embedding, labels[batch]) / 256  # Per dimension.
        + 0.1 * F.cross_entropy(out.domain_logits["corpus"], corpus[batch])
    )
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

with torch.no_grad():
    correct = model.eval()(spec, frames).logits.argmax(1) == arousal
source_accuracy, test_accuracy = (correct[part].float().mean() for part in (~is_target, is_test))
print(f"Synthetic audio: {source_accuracy:.0%} on the source, {test_accuracy:.0%} on the target")
