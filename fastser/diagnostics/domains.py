"""Synthetic feature tables from several domains."""

import numpy as np


def synthetic_domains(
    rows: list[int], features: int, seed: int = 0
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Standardised float32 rows, their labels (four classes) and their `sample_domain`.

    `rows` counts each domain's, the target's last. As in real acoustic features, variance falls off
    as a power law, so no gap marks the k-th component, and domains share only part of their axes.
    """
    rng = np.random.default_rng(seed)
    spread = np.arange(1, features + 1, dtype=np.float32) ** -0.5
    shared = rng.standard_normal((features, features), np.float32)
    centres = 0.5 * rng.standard_normal((4, features), np.float32)
    blocks, labels = [], []
    for count in rows:
        labels.append(np.arange(count) % len(centres))
        latent = rng.standard_normal((count, features), np.float32) + centres[labels[-1]]
        block = (latent * spread) @ (shared + 0.8 * rng.standard_normal(shared.shape, np.float32))
        blocks.append((block - block.mean(0)) / block.std(0))
    domain = np.repeat([*range(len(rows) - 1), -1], rows)
    return np.concatenate(blocks), np.concatenate(labels), domain
