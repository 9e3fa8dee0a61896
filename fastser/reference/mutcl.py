"""MUTCL (Jiang et al., ICASSP 2024, Eq. 7) by block coordinate descent, in plain PyTorch.

Domains are stacked on the first axis, the m sources and then the target: the scatters S are
(m + 1, d, d), the projections P and reconstructions Q (m + 1, d, k), the source weights alpha (m,).
"""

from collections.abc import Sequence

import torch
from torch import Tensor


def scatters(domains: Sequence[Tensor], normalize: bool = True) -> Tensor:
    """X'X of each domain's (rows, d) matrix X, by default divided by its trace."""
    products = [rows.T @ rows for rows in domains]
    return torch.stack([S / S.trace() if normalize else S for S in products])


def errors(S: Tensor, P: Tensor, Q: Tensor) -> Tensor:
    """Each domain's reconstruction error ||X - X P Q'||^2."""
    return torch.einsum("vii->v", S) + ((P - 2 * Q) * (S @ P)).sum((1, 2))


def objective(
    error: Tensor, P: Tensor, Q: Tensor, alpha: Tensor, beta: float, lam: float, gamma: float
) -> Tensor:
    """The weighted `errors`, the two alignment terms and the penalty on uneven weights."""
    alignment = beta * (P[:-1] - P[-1]).square().sum() + lam * (Q[:-1] - Q[-1]).square().sum()
    return alpha @ error[:-1] + error[-1] + alignment + gamma * alpha.square().sum()


def source_weights(error: Tensor, gamma: float) -> Tensor:
    """The point of the simplex that minimises alpha . error + gamma ||alpha||^2."""
    if gamma == 0:
        return torch.nn.functional.one_hot(error.argmin(), len(error)).to(error)
    point = (error.min() - error) / (2 * gamma)
    counts = torch.arange(1, len(point) + 1, device=point.device)
    shift = ((point.sort(descending=True).values.cumsum(0) - 1) / counts).max()
    return (point - shift).clamp(min=0)


def polar(M: Tensor, previous: Tensor) -> Tensor:
    """The matrix with orthonormal columns nearest to M; `previous` if M is zero."""
    U, _, Vh = torch.linalg.svd(M, full_matrices=False)
    return U @ Vh if M.any() else previous


def projected_gradient(
    S: Tensor, P: Tensor, Q: Tensor, alpha: Tensor, beta: float, lam: float
) -> float:
    """The norm of the gradient along the constraints, over the norm of the data's pull on Q."""
    with torch.enable_grad():
        F = torch.stack([P, Q]).requires_grad_()
        value = objective(errors(S, F[0], F[1]), F[0], F[1], alpha, beta, lam, gamma=0)
        (G,) = torch.autograd.grad(value, F)
    tangent = G - F @ (F.mT @ G + G.mT @ F) / 2
    pull = 2 * torch.cat([alpha, alpha.new_ones(1)])[:, None, None] * (S @ P)
    return (tangent.norm() / pull.norm()).item()


def mutcl(
    S: Tensor, k: int, beta: float, lam: float, gamma: float, max_iter: int, tol: float = 0.0
) -> tuple[Tensor, Tensor, Tensor, list[float]]:
    """Sweep until `projected_gradient` is at most `tol`, or `max_iter` times.

    Returns P, Q, alpha, and the objective at the start and after each sweep.
    """
    m = len(S) - 1
    start = torch.linalg.eigh(S[-1] + S[:-1].mean(0)).eigenvectors[:, -k:].flip(1)
    P, Q = start.repeat(m + 1, 1, 1), start.repeat(m + 1, 1, 1)
    alpha = S.new_full((m,), 1 / m)
    # tr(P'SP) is not constant; with this bound on S, a step in P minimises a majoriser of it.
    largest = torch.linalg.eigvalsh(S)[:, -1]

    history = [objective(errors(S, P, Q), P, Q, alpha, beta, lam, gamma).item()]
    for _ in range(max_iter):
        for v in range(m):
            pull = largest[v] * P[v] + S[v] @ (Q[v] - P[v])
            P[v] = polar(alpha[v] * pull + beta * P[-1], P[v])
            Q[v] = polar(alpha[v] * (S[v] @ P[v]) + lam * Q[-1], Q[v])
        pull = largest[-1] * P[-1] + S[-1] @ (Q[-1] - P[-1])
        P[-1] = polar(pull + beta * P[:-1].sum(0), P[-1])
        Q[-1] = polar(S[-1] @ P[-1] + lam * Q[:-1].sum(0), Q[-1])
        error = errors(S, P, Q)
        alpha = source_weights(error[:-1], gamma)
        history.append(objective(error, P, Q, alpha, beta, lam, gamma).item())
        if tol > 0 and projected_gradient(S, P, Q, alpha, beta, lam) <= tol:
            break
    return P, Q, alpha, history
