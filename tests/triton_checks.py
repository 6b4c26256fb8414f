"""Compare each Triton kernel with the CPU's code: run with a DEVICE. On the CPU, set TRITON_INTERPRET=1."""

import sys

import torch
from torch.testing import assert_close

from gltmn.models import fused_weights as weights
from gltmn.models.weights import AdamWeights, NewtonWeights, combine
from gltmn.modules.bank import Bank
from gltmn.modules.gpu.bank import FusedBank
from gltmn.modules.interface import ModuleSpec

CPU = torch.device("cpu")


def check_bank(device):
    # No size is a multiple of a tile, and both the rows and the hidden units need two.
    spec, rows = ModuleSpec(vocabulary=7, embedding=5, hidden=18, layers=2, clip=0.5), 17
    ours, plain = FusedBank(spec, 2, rows, 0, device), Bank(spec, 2, rows, 0, CPU)
    for _ in range(2):
        inputs, error, heard = torch.randint(7, (2, rows)), torch.randn(2 * rows, 7), torch.tensor([[1.0], [-0.01]])
        assert_close(ours.forward(inputs.to(device)).cpu(), plain.forward(inputs), atol=2e-4, rtol=0)
        for bank in (ours, plain):
            bank.learn(error.to(bank.device), heard.to(bank.device))
            bank.advance()
    for name, expected in plain.state_dict().items():
        difference = ours.state_dict()[name].cpu() - expected
        assert difference.float().norm() <= (5e-2 if device.type == "cuda" else 1e-3) * expected.float().norm(), name


def check_dropout(device):
    bank, masks = FusedBank(ModuleSpec(7, 900, 4, layers=1, dropout=0.2), 1, 10, 2**32 - 1, device), []
    for iteration, batches in ((0, 0), (0, 0), (1, 0), (0, 1)):
        bank.batches.fill_(batches)
        bank.forward(torch.zeros(1, 10, dtype=torch.long, device=device), iteration)
        masks.append(bank._masks[0].clone())
    assert masks[0].unique().tolist() == [0, 1.25] and abs(masks[0].mean() - 1) < 0.02
    assert [torch.equal(masks[0], mask) for mask in masks[1:]] == [True, False, False]


def check_solvers(device):
    logits, targets = 3 * torch.randn(5, 3, 4200), torch.randint(4200, (3,))  # more words than one program reads
    for normalize in (False, True):
        for fused, plain, settings in (
            (weights.FusedAdamWeights, AdamWeights, (3, 0.01)),
            (weights.FusedNewtonWeights, NewtonWeights, (5.0,)),
        ):
            solvers = fused(5, *settings, normalize, 0, device), plain(5, *settings, normalize, 0, CPU)
            start = solvers[1].current().clone()
            for solver, where in zip(solvers, (device, CPU), strict=True):
                z, y = logits.to(where), targets.to(where)
                solver.learn(z, y, combine(solver.predict(y), z).softmax(1))
            assert not torch.equal(start, solvers[1].current())
            assert_close(*(solver.state_dict() for solver in solvers), check_device=False, atol=1e-4, rtol=1e-3)


if __name__ == "__main__":
    torch.manual_seed(0)
    for check in (check_bank, check_dropout, check_solvers):
        check(torch.device(sys.argv[1]))
