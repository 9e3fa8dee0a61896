import copy
import pickle

import pytest
import torch
from torch import nn
from torch.autograd.graph import get_gradient_edge

import fastser
from fastser import compat


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 4, bias=False), nn.BatchNorm1d(4), nn.Dropout(0.3))
        self.reversal = fastser.nn.GradientReversal()
        self.head, self.unused = nn.Linear(4, 2), nn.Linear(1, 1)

    def forward(self, x):
        hidden = self.body(x)
        return {"logits": self.head(self.reversal(hidden)), "best": hidden.argmax(1)}


@pytest.fixture
def twins(graph_device):
    torch.manual_seed(0)
    plain = Small().to(graph_device)
    return fastser.graphed(copy.deepcopy(plain), torch.zeros(5, 3, device=graph_device)), plain


def assert_alike(twins, loop):
    results = []
    for model in twins:
        torch.manual_seed(1)
        draw = lambda rows=5: torch.randn(rows, 3).to(twins[1].head.weight.device)  # noqa: E731
        kept = loop(model, draw)
        results.append((kept, [weight.grad for weight in model.parameters()], model.state_dict()))
    torch.testing.assert_close(*results)


def test_a_loop_keeps_its_outputs_gradients_statistics_and_schedule(twins, replays):
    def loop(model, draw):
        optimiser, kept = torch.optim.SGD(model.parameters(), 0.1), []
        for step in range(6):
            model.reversal.coefficient = step / 3
            kept.append((model(x := draw().requires_grad_()), x))
            kept[-1][0]["logits"].square().sum().backward()
            if step in (1, 3):  # Gradients add up over two calls.
                optimiser.step()
                optimiser.zero_grad()
        return [(out, x.grad) for out, x in kept]

    assert_alike(twins, loop)
    assert len(replays) == 12


def test_two_calls_before_one_backward_pass_and_other_shapes_run_eagerly(twins, replays):
    def loop(model, draw):
        sum(model(draw(rows))["logits"].square().sum() for rows in (5, 5, 7)).backward()
        model(draw())  # Never differentiated, and dropped.
        return model(draw())

    assert_alike(twins, loop)
    assert len(replays) == 4


def test_a_capture_meets_no_node_of_an_earlier_loss_that_is_still_held(twins, replays):
    def loop(model, draw):
        accumulator = lambda: get_gradient_edge(model.head.weight).node  # noqa: E731
        earlier, held = model(draw(7))["logits"].sum(), accumulator()
        (earlier + model(draw())["logits"].sum()).backward()
        assert (accumulator() is held) == (model is twins[1])

    assert_alike(twins, loop)
    assert len(replays) == 2


def test_each_mode_has_its_own_graphs(twins, replays, graph_device):
    def loop(model, draw):
        optimiser, kept = torch.optim.SGD(model.parameters(), 0.1), []
        for _ in range(2):
            with torch.autocast(graph_device, torch.bfloat16):
                kept.append(model.train()(draw()))
            kept[-1]["logits"].float().square().sum().backward()
            optimiser.step()
            with torch.inference_mode():
                kept.append(model.eval()(draw()))
        model.head.weight = nn.Parameter(torch.ones_like(model.head.weight))
        return kept, model(draw())

    assert_alike(twins, loop)
    assert len(replays) == 7


def test_going_back_through_an_overwritten_call_is_refused(twins, graph_device):
    x = torch.ones(5, 3, device=graph_device)
    first = twins[0](x)["logits"].sum()
    first.backward(retain_graph=True)
    twins[0](x)
    with pytest.raises(RuntimeError, match="after a later one"):
        first.backward()


@pytest.mark.parametrize("twin", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_runs_on_its_own_weights(twins, graph_device, twin):
    x = torch.ones(5, 3, device=graph_device)
    before = twins[0].eval()(x)["logits"].detach()
    other = twin(twins[0])
    other.head.bias.data += 1
    torch.testing.assert_close((twins[0](x)["logits"], other(x)["logits"]), (before, before + 1))


def test_adogt_replays_for_any_frames(graph_device, replays):
    torch.manual_seed(0)
    plain = fastser.ADoGT(2, {"sex": 2}, dropout=0).to(graph_device)
    spec = torch.randn(2, 24, 129, device=graph_device)

    def loop(model, draw):
        for frames in ([24, 24], [9, 17]):
            out = model(spec, torch.tensor(frames, device=graph_device))
            (out.logits.sum() + out.domain_logits["sex"].square().sum()).backward()
        return out, [weight.grad for weight in model.parameters()]

    frames = torch.tensor([8, 8], device=graph_device)
    graphed = fastser.graphed(copy.deepcopy(plain), spec, frames)
    torch.testing.assert_close(loop(graphed, None), loop(plain, None), rtol=1e-3, atol=1e-5)
    assert len(replays) == 4


class Peeking(nn.Linear):
    def forward(self, x):
        return super().forward(x) * x.sum().item()


@pytest.mark.parametrize(
    "layer", [Peeking(3, 3), compat.WarmStartGradientReverseLayer(auto_step=True)]
)
def test_what_cannot_be_captured_is_said_once_and_runs(graph_device, replays, caplog, layer):
    plain = nn.Sequential(nn.Linear(3, 3), layer).to(graph_device)
    inputs = torch.randn(2, 5, 3, device=graph_device)
    model = fastser.graphed(copy.deepcopy(plain), inputs[0])
    torch.testing.assert_close([model(x) for x in inputs], [plain(x) for x in inputs])
    assert caplog.text.count("cannot be captured") == 1 and not replays


@pytest.mark.gpu
def test_cudnns_dropout_stays_out_of_graphs_since_a_new_seed_moves_its_state(caplog):
    x = torch.randn(20, 4, 16, device="cuda")
    model = fastser.graphed(nn.LSTM(16, 32, 2, dropout=0.5).cuda(), x)

    def two_steps():
        torch.manual_seed(1)
        outputs = [model(x)[0] for _ in range(2)]
        sum(outputs).sum().backward()
        return outputs

    _, first, again = (two_steps() for _ in range(3))
    torch.testing.assert_close(first, again)
    assert not torch.equal(*first) and caplog.text.count("cannot be captured") == 1


def test_on_the_cpu_it_is_the_model_itself():
    model = Small()
    assert fastser.graphed(model, torch.zeros(5, 3)) is model and "forward" not in vars(model)
    with pytest.raises(fastser.InputError, match="example"):
        fastser.graphed(model, [1, 2])
