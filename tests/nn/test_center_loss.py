import pytest
import torch

from fastser import InputError
from fastser.nn import CenterLoss


def test_centres_move_in_training_mode_only():
    center, x, labels = CenterLoss(2, 1), torch.tensor([[4.0]]), torch.tensor([1])
    assert center.eval()(x, labels) == 16
    assert not center.centers.any()
    assert center.train()(x, labels) == 16
    assert center.state_dict()["centers"].tolist() == [[0], [1]]
    assert not list(center.parameters())


def test_inductor_uses_the_centres_from_before_each_move():
    torch.compiler.reset()
    eager, compiled = CenterLoss(3, 5), CenterLoss(3, 5)
    compiled.compile(fullgraph=True, dynamic=True)
    for rows in (6, 9, 4):
        x, labels = torch.randn(rows, 5, requires_grad=True), torch.randint(-1, 3, (rows,))
        losses = eager(x, labels), compiled(x, labels)
        torch.testing.assert_close(*losses)
        torch.testing.assert_close(*(torch.autograd.grad(loss, x) for loss in losses))
        torch.testing.assert_close(eager.centers, compiled.centers)
    assert compiled(x, torch.full_like(labels, 3)).isnan()
    torch.testing.assert_close(eager.centers, compiled.centers)


@pytest.mark.parametrize(
    ("arguments", "name"), [((0, 2), "num_classes"), ((2, 0), "feat_dim"), ((2, 2, -1), "alpha")]
)
def test_bad_settings_are_named(arguments, name):
    with pytest.raises(InputError, match=name):
        CenterLoss(*arguments)
