"""L-BFGS over matrices with orthonormal rows. Every accepted step lowers the objective."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from fastser.ops.arrays import Array
from fastser.ops.mutcl.objective import Point
from fastser.ops.mutcl.stiefel import inner, polar

_MEMORY = 4
_SUFFICIENT_DECREASE = 1e-4


class _Secant(NamedTuple):
    step: Array
    change: Array  # Of the gradient, over that step.
    curvature: float


def descend(
    evaluate: Callable[[Array], Point],
    precondition: Callable[[Array], Array],
    point: Point,
    resolution: float,
) -> Iterator[Point]:
    """Yield the start and then ever better points, until the gains are below `resolution`."""
    secants: deque[_Secant] = deque(maxlen=_MEMORY)
    while True:
        yield point
        direction = _direction(point.gradient, secants, precondition)
        better = _line_search(evaluate, point, direction, resolution)
        if better is None and secants:
            secants.clear()
            better = _line_search(evaluate, point, precondition(point.gradient), resolution)
        if better is None:
            return
        step, change = better.factors - point.factors, better.gradient - point.gradient
        if (curvature := inner(step, change)) > 0:
            secants.append(_Secant(step, change, curvature))
        point = better


def _direction(
    gradient: Array, secants: deque[_Secant], precondition: Callable[[Array], Array]
) -> Array:
    """The inverse Hessian's estimate times the gradient, by the two-loop recursion."""
    if not secants:
        return precondition(gradient)
    shares = []
    for step, change, curvature in reversed(secants):
        shares.append(inner(step, gradient) / curvature)
        gradient = gradient - shares[-1] * change
    direction = precondition(gradient)
    direction *= secants[-1].curvature / inner(secants[-1].change, precondition(secants[-1].change))
    for step, change, curvature in secants:
        direction += (shares.pop() - inner(change, direction) / curvature) * step
    return direction


def _line_search(
    evaluate: Callable[[Array], Point], point: Point, direction: Array, resolution: float
) -> Point | None:
    """Step against `direction`, halving it until the objective falls by enough."""
    gain = inner(point.gradient, direction)
    while resolution < gain < float("inf"):
        factors = polar(point.factors - direction)
        if factors is not None:
            trial = evaluate(factors)
            if trial.value < point.value - _SUFFICIENT_DECREASE * gain:
                return trial
        direction, gain = direction / 2, gain / 2
    return None
