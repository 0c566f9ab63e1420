import torch

from mdpet_cli.motion.network import end_expiration


def test_a_weak_side_out_of_step_does_not_choose_the_reference():
    sound, weak = torch.tensor([-14.0, -7, -1, 0, -3, -12]), torch.tensor([0.0, 4, 5, 0, -3, -3])
    fields = torch.zeros(1, 6, 3, 1, 1, 2)
    fields[0, :, 2, 0, 0] = torch.stack([sound, weak], 1)
    assert end_expiration(fields) == 3
