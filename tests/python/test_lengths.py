"""Batches of tokens whose length varies."""

import pytest
import torch
import transformers
from tiny import Twins, assert_close, bert_config
from torch import nn

import snug


def tokens(*lengths):
    torch.manual_seed(0)
    batches = []
    for length in lengths:
        mask = (torch.arange(length) < torch.tensor([[length], [length // 2], [2]])).long()
        ids = torch.randint(4, 260, (3, length)) * mask
        batches.append({"input_ids": ids, "attention_mask": mask, "labels": torch.randint(2, (3,))})
    return batches


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)


@pytest.fixture
def plannings(monkeypatch):
    """The number of shapes in each plan that is made."""
    from snug._engine import Engine

    counts, plan_for = [], Engine.plan_for

    def counting(engine, models, *more):
        counts.append(len(models))
        plan_for(engine, models, *more)

    monkeypatch.setattr(Engine, "plan_for", counting)
    return counts


def test_bert_takes_shorter_batches_in_the_same_plan(plannings):
    batches = [transformers.BatchEncoding(batch) for batch in tokens(20, 9, 17, 20, 6)]
    twins = Twins(transformers.BertForSequenceClassification(bert_config()), sgd, batches[0])
    twins.train(batches)
    assert plannings == [1]
    assert_close(twins.trainer.evaluate(batches[1]).outputs["logits"], twins.twin.eval()(**batches[1]).logits)


class Pooled(nn.Module):
    def __init__(self, pool):
        super().__init__()
        self.table = nn.Embedding(260, 2)
        self.pool = pool

    def forward(self, input_ids, attention_mask, labels):
        states = self.table(input_ids)
        logits = self.pool(states, attention_mask[..., None])
        return {"loss": nn.functional.cross_entropy(logits, labels), "states": states}


def masked(states, mask):
    return (states * mask).sum(1) / mask.sum(1)


def test_longer_batches_go_to_a_power_of_two_or_to_the_models_limit(plannings):
    positions = torch.randn(100, 2)
    batches = tokens(20, 25, 31, 70, 93, 100, 21)
    Twins(Pooled(lambda states, mask: masked(states * positions[: states.shape[1]], mask)), sgd, batches[0]).train(
        batches
    )
    assert plannings == [1, 2, 3]


def test_given_lengths_are_planned_at_once_and_outputs_keep_the_batchs_length(plannings):
    batches = tokens(20, 5, 70, 12)
    twins = Twins(Pooled(masked), sgd, batches[0], lengths=[16, 80])
    twins.train(batches)
    assert plannings == [2]
    assert_close(twins.trainer.evaluate(batches[1]).outputs["states"], twins.twin(**batches[1])["states"])


@pytest.mark.parametrize(
    "pool",
    [lambda states, _: states.mean(1), lambda states, mask: masked(states, mask) * (3 if states.shape[1] == 11 else 1)],
    ids=["reads the padding", "branches on the length"],
)
def test_padding_that_would_change_the_result_is_not_used(pool):
    batches = tokens(20, 7, 11, 20)
    Twins(Pooled(pool), sgd, batches[0]).train(batches)


def test_lengths_need_a_mask():
    model = nn.Linear(2, 2)
    with pytest.raises(snug.InputError, match="attention_mask"):
        snug.Trainer(model, sgd(model), (torch.ones(2, 2), torch.ones(2).long()), lengths=[8])
