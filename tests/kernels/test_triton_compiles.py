"""Every Triton configuration compiles for real cards, within their registers and shared memory."""

import json
import os
import subprocess
import sys

import pytest

pytest.importorskip("triton")

# The most bytes of registers that the largest tiles spill: on tensor cores, and in full float32.
SPILLS = {
    "conv_forward": (16, 0),
    "conv_weight_gradient": (16, 16),
    "conv_input_gradient": (128, 0),
    "lstm_forward": (16, 768),
    "lstm_backward": (192, 0),
}
MULTIPLYING = {"fusion_forward", "attention_forward", "attention_backward", *SPILLS}


@pytest.mark.emulated
# sm_80's code also serves the cards with the least shared memory, sm_86 and sm_89.
@pytest.mark.parametrize(("capability", "kilobytes"), [(80, 99), (90, 227)], ids=["sm_80", "sm_90"])
def test_kernels_fit_the_card(capability, kilobytes, request):
    printed = subprocess.check_output(
        [
            sys.executable,
            "-W",
            "error::UserWarning",
            "-m",
            "tests.kernels.compile_triton",
            str(capability),
            str(1024 * kilobytes),
        ],
        env={**os.environ, "TRITON_INTERPRET": "0"},
        cwd=request.config.rootpath,
    )
    kernels = [json.loads(line) for line in printed.splitlines()]

    names = {kernel["kernel"] for kernel in kernels}
    assert names == {
        "fusion_forward",
        "fusion_backward",
        "parameter_shares",
        "parameter_sums",
        "attention_forward",
        "attention_backward",
        "adadelta",
        "center_forward",
        "center_backward",
        "standardise",
        "conv_matrix",
        "conv_forward",
        "conv_weight_gradient",
        "conv_input_gradient",
        "lstm_forward",
        "lstm_backward",
    }
    for kernel in kernels:
        name, full_float32 = kernel["kernel"], "torch.float32, 'ieee'" in kernel["launch"]
        assert kernel["spilled"] <= SPILLS.get(name, (0, 0))[full_float32], kernel
        assert kernel["shared"] <= 1024 * kilobytes, kernel
        if name in MULTIPLYING:
            assert kernel["tensor_cores"] != full_float32, kernel
