"""Random ops give PyTorch's distributions, though not its numbers."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import snug

SAMPLES = 4000
CHANCES = torch.tensor([0.1, 0.0, 0.6, 0.3])
DRAWS = {
    "uniform": lambda x: torch.empty_like(x).uniform_(-1, 3),
    "normal": lambda x: torch.distributions.Normal(x, 2.0, validate_args=False).rsample(),
    "exponential": lambda x: torch.empty_like(x).exponential_(0.5),
    "bernoulli": torch.bernoulli,
    "randint": lambda x: torch.randint_like(x, 2, 7),
    "gumbel": lambda x: F.gumbel_softmax((x + 1e-9).log(), hard=True),
    "one_class": lambda x: torch.multinomial(x, 1),
    "with_replacement": lambda x: torch.multinomial(2 * x, 5, replacement=True),
    "without_replacement": lambda x: torch.multinomial(x, 3),
}


class Draws(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(()))

    def forward(self, x):
        drawn = {name: draw(x).float() for name, draw in DRAWS.items()}
        return drawn | {"shuffled": x[:, torch.randperm(4)] * self.scale}


@pytest.fixture(scope="module")
def drawn():
    model, batch = Draws(), (CHANCES.repeat(SAMPLES, 1),)
    trainer = snug.Trainer(
        model,
        torch.optim.SGD(model.parameters(), lr=0),
        batch,
        loss=lambda model, batch: model(*batch)["shuffled"].mean(),
        device="cpu",
        seed=0,
        micro_batch=1500,
    )
    return trainer.evaluate(batch).outputs


@pytest.mark.parametrize("name", DRAWS)
def test_each_column_has_pytorchs_distribution(drawn, name):
    torch.manual_seed(0)
    theirs = DRAWS[name](CHANCES.repeat(10 * SAMPLES, 1)).float()
    for bound in theirs.flatten().quantile(torch.linspace(0.02, 0.98, 25)) + 1e-4:
        assert torch.allclose((drawn[name] < bound).float().mean(0), (theirs < bound).float().mean(0), atol=0.035)


def test_a_permutation_is_the_same_in_every_micro_batch(drawn):
    (row,) = drawn["shuffled"].unique(dim=0)
    assert torch.equal(row.sort().values, CHANCES.sort().values)
