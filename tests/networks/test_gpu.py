import numpy as np
import pytest
import torch

from mdpet_cli.correction import correct_study
from mdpet_cli.simulation.study import Protocol, simulate_study
from mdpet_cli.simulation.truth import as_gated_study


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("model", ["default", "paper"])
def test_the_gpu_agrees_with_the_cpu(model):
    protocol = Protocol((32, 64, 80), excursion_mm=16, counts_per_ml=2500, typical=True)
    truth = simulate_study(7003, protocol, torch.device("cpu"))
    cpu, gpu = (
        correct_study(as_gated_study(truth), reference_gate=truth.reference + 1, model=model, device=device)
        for device in ("cpu", "cuda")
    )
    assert np.linalg.norm(cpu.motion.vectors_mm - gpu.motion.vectors_mm, axis=1).mean() < 0.1
    assert np.abs(cpu.denoised.values - gpu.denoised.values).sum() < 0.005 * np.abs(cpu.denoised.values).sum()
