"""Decoders and their adapters against transformers and PEFT, through the command."""

import copy
import json
import shutil

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM

TOKENS = 24
SIZES = {"vocab_size": 97, "hidden_size": 32, "intermediate_size": 44, "num_hidden_layers": 2}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.2}
SLOWED = {"factor": 4.0, "original_max_position_embeddings": 16, "rope_theta": 100.0}
LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 0.5, "high_freq_factor": 2.0, **SLOWED}
SLIDING = {"use_sliding_window": True, "sliding_window": 6, "max_window_layers": 1}
FAMILIES = {
    "llama": {"rope_parameters": LLAMA3, "tie_word_embeddings": True, "mlp_bias": True, "attention_bias": True},
    "mistral": {"sliding_window": 5, "head_dim": 16, "hidden_act": "gelu_pytorch_tanh", "pad_token_id": 3},
    "qwen2": {"rope_parameters": {"rope_type": "yarn", **SLOWED}, "max_position_embeddings": 64, **SLIDING},
    "qwen3": {"head_dim": 12, "rope_parameters": {"rope_type": "linear", "factor": 2.0}, "rms_norm_eps": 0.1},
}
SGD = {"optimizer": "sgd", "lr": 0.1, "momentum": 0.9, "weight_decay": 0}
RUN = {"data": "rows", "batch": 4, "no_shuffle": True, "precision": "fp32", "device": "cpu", "threads": 1}


def load(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def save_model(folder, family="llama", dtype=torch.float32, shard="1GB", seed=0):
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **SIZES, **HEADS, **FAMILIES[family]))
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)  # ones and zeros would hide a missing factor or term
    model.to(dtype).save_pretrained(folder, max_shard_size=shard)
    return load(folder)


@pytest.fixture
def rows(tmp_path):
    """Prompts that do not count and padding, so that the rows count very different numbers of tokens."""
    ids = torch.randint(SIZES["vocab_size"], (12, TOKENS), generator=torch.Generator().manual_seed(1))
    places, row = torch.arange(TOKENS), torch.arange(12)[:, None]
    mask = places < TOKENS - row
    labels = ids.masked_fill(~mask | (places < row % 4 * 3), -100)
    tensors = {"input_ids": ids, "attention_mask": mask.long(), "labels": labels}
    save_file(tensors, tmp_path / "rows")
    return tensors


def train(model, rows):
    optimizer = torch.optim.SGD([p for p in model.parameters() if p.requires_grad], lr=0.1, momentum=0.9)
    losses = []
    for first in range(0, 12, 4):
        optimizer.zero_grad()
        loss = model(**{name: tensor[first : first + 4] for name, tensor in rows.items()}).loss
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def assert_same_weights(ours, theirs):
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-4, atol=5e-5)


def add_adapters(folder, model, **settings):
    model = get_peft_model(model, LoraConfig(**{"r": 3, "lora_alpha": 5, "init_lora_weights": False} | settings))
    model.save_pretrained(folder)
    return model


def refusal(snug, *words, **options):
    done = snug.run(*words, **options)
    assert done.returncode == 2, done.stderr
    return done.stderr


@pytest.mark.parametrize("family", FAMILIES)
def test_three_updates_match_transformers(snug, tmp_path, rows, family, device):
    stored = {"llama": torch.bfloat16, "mistral": torch.float16, "qwen2": torch.float64}.get(family, torch.float32)
    model = save_model(tmp_path / "base", family, stored, shard="10KB" if family == "llama" else "1GB")
    losses = train(model, rows)
    for budget in ({}, {"budget": "min"}):
        *steps, end = snug.json("train", model="base", save_weights="out", **RUN | {"device": device}, **SGD, **budget)
        assert [step["loss"] for step in steps] == pytest.approx(losses, rel=1e-4)
        assert end["tokens"] == (rows["labels"][:, 1:] != -100).sum() and end["weights"] == "out"
        assert_same_weights(AutoModelForCausalLM.from_pretrained(tmp_path / "out"), model)


@pytest.mark.parametrize("family", FAMILIES)
def test_three_updates_match_peft(snug, tmp_path, rows, family, device):
    targets = ["q_proj", "down_proj"] if family == "qwen3" else "all-linear"
    base = save_model(tmp_path / "base", family)
    model = add_adapters(tmp_path / "start", base, target_modules=targets, use_rslora=family == "qwen2")
    losses = train(model, rows)
    options = {"model": "base", "weights": "start"} | RUN | SGD | {"device": device}
    *steps, _ = snug.json("train", save_weights="out", **options)
    assert [step["loss"] for step in steps] == pytest.approx(losses, rel=1e-4)
    assert_same_weights(PeftModel.from_pretrained(load(tmp_path / "base"), tmp_path / "out"), model)
    (score,) = snug.json("eval", weights="out", **RUN)
    assert score["loss"] == pytest.approx(model(**rows).loss.item(), rel=1e-4)

    snug.json("train", save_weights="merged", merge=True, budget="min", **options)
    assert_same_weights(load(tmp_path / "merged"), model.merge_and_unload())


class Loss(torch.nn.Module):
    def __init__(self, lm):
        super().__init__()
        self.lm = lm

    def forward(self, input_ids, labels, **_):
        return self.lm(input_ids, labels=labels, use_cache=False)


def test_an_exported_model_matches_peft(snug, tmp_path, rows):
    """GPT-2 keeps its weights as [inputs, outputs], and has no linear layer by that name."""
    torch.manual_seed(0)
    sizes = {"vocab_size": 97, "n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": TOKENS, "initializer_range": 0.2}
    rates = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0, "tie_word_embeddings": False}
    base = Loss(AutoModelForCausalLM.from_config(AutoConfig.for_model("gpt2", **sizes, **rates)))
    plain = copy.deepcopy(base)
    torch.export.save(torch.export.export(base, (rows["input_ids"][:2], rows["labels"][:2])), tmp_path / "gpt2.pt2")
    model = add_adapters(tmp_path / "start", base, target_modules=["c_attn", "c_proj", "c_fc"], fan_in_fan_out=True)
    losses = train(model, rows)
    options = {"model": "gpt2.pt2", "weights": "start", "save_weights": "out", "merge": True, "budget": "min"}
    *steps, _ = snug.json("train", **options, **RUN, **SGD)
    assert [step["loss"] for step in steps] == pytest.approx(losses, rel=1e-4)
    assert_same_weights(PeftModel.from_pretrained(plain, tmp_path / "out" / "adapter"), model)
    merged = load_file(tmp_path / "out" / "model.safetensors")
    torch.testing.assert_close(merged, dict(model.merge_and_unload().state_dict()), rtol=1e-4, atol=5e-5)


def test_packed_texts_and_padded_ones_score_as_each_alone(snug, tmp_path, rows):
    model = save_model(tmp_path / "base", "mistral")
    ids = rows["input_ids"][:2]
    lengths = [[7, 1, 16], [20, 4]]
    texts = [text[None] for row, parts in zip(ids, lengths, strict=True) for text in row.split(parts)]
    tokens = 2 * TOKENS - len(texts)
    loss = sum(model(text, labels=text).loss * (text.numel() - 1) for text in texts if text.numel() > 1) / tokens
    positions = torch.stack([torch.cat([torch.arange(length) for length in parts]) for parts in lengths])
    save_file({"input_ids": ids.int(), "position_ids": positions}, tmp_path / "rows")
    (score,) = snug.json("eval", model="base", **RUN)
    assert (score["loss"], score["tokens"]) == (pytest.approx(loss.item(), rel=1e-5), tokens)
    assert score["perplexity"] == pytest.approx(loss.exp().item(), rel=1e-4)

    left = {name: tensor.flip(1) for name, tensor in rows.items()}
    left["labels"][:, 1:].masked_fill_(left["attention_mask"][:, :-1] == 0, -100)
    save_file(left, tmp_path / "rows")
    (score,) = snug.json("eval", model="base", **RUN)
    assert score["loss"] == pytest.approx(model(**left).loss.item(), rel=1e-5)


@pytest.mark.parametrize("options", [{}, {"lora": 2}, {"lora": 2, "quantize": "nf4", "precision": "bf16"}])
def test_a_resumed_run_and_two_ranks_end_as_one_run_does(snug, tmp_path, rows, options):
    save_model(tmp_path / "base")
    options = {"model": "base", "val_split": 0.3} | RUN | SGD | options
    file = "adapter_model.safetensors" if "lora" in options else "model.safetensors"
    *_, end = snug.json("train", steps=3, save_weights="whole", **options)
    snug.json("train", steps=1, state="state", save_weights="resumed/", **options)
    snug.json("train", steps=3, state="state")
    snug.json("train", steps=3, save_weights="ranks", ranks=2, **options)
    whole = load_file(tmp_path / "whole" / file)
    torch.testing.assert_close(load_file(tmp_path / "resumed" / file), whole, rtol=0, atol=0)
    torch.testing.assert_close(
        load_file(tmp_path / "ranks" / file), whole, rtol=0, atol=3e-3 if "quantize" in options else 1e-5
    )
    if "quantize" not in options:
        (score,) = snug.json("eval", weights="whole", **RUN)
        assert score["held_out"] and score["loss"] == pytest.approx(end["epochs"][-1]["loss"], rel=1e-5)
    if "lora" in options:
        assert all("lora_" in name or name.startswith("snug/") for name in load_file(tmp_path / "state"))
        save_model(tmp_path / "base", seed=1)
        assert "its adapters lie on other weights" in refusal(snug, "train", steps=4, state="state")


def nf4(weight):
    """From the paper's construction: quantiles of the normal distribution, and blocks of 64."""
    quantile = torch.distributions.Normal(0.0, 1.0).icdf
    below, above = (quantile(torch.linspace(0.9677083, 0.5, count)[:-1]) for count in (8, 9))
    levels = torch.cat([-below, torch.zeros(1), above]) / above.max()
    blocks = weight.flatten().split(64)
    nearest = [levels[(b[:, None] / b.abs().max() - levels).abs().argmin(1)] * b.abs().max() for b in blocks]
    return torch.cat(nearest).view_as(weight)


def test_nf4_trains_on_the_rounded_weights(snug, tmp_path, rows, device):
    base = save_model(tmp_path / "base", "qwen3")
    for name, parameter in base.named_parameters():
        parameter.data = nf4(parameter.data) if name.endswith("_proj.weight") else parameter.data
    model = add_adapters(tmp_path / "start", base, target_modules=["v_proj", "up_proj"])
    losses = train(model, rows)
    options = {"model": "base", "weights": "start", "quantize": "nf4"} | RUN | SGD | {"device": device}
    *steps, _ = snug.json("train", save_weights="merged", merge=True, budget="min", **options)
    assert [step["loss"] for step in steps] == pytest.approx(losses, rel=1e-4)
    assert_same_weights(load(tmp_path / "merged"), model.merge_and_unload())


def test_adapters_remember_their_rounded_base_and_a_run_finds_its_moved_model(snug, tmp_path, rows):
    save_model(tmp_path / "base")
    job = {"model": "base", "lora": 2, "quantize": "nf4", "val_split": 0.25} | RUN | SGD
    whole = snug.json("train", epochs=2, no_save=True, **job)[-1]
    (first,) = snug.json("train", save_weights="adapter", state="state", **job)[-1]["epochs"]
    assert snug.json("eval", weights="adapter", **RUN)[0]["loss"] == pytest.approx(first["loss"], rel=1e-6)
    assert snug.json("eval", weights="adapter", quantize="none", **RUN)[0]["loss"] != pytest.approx(first["loss"])
    assert "trained without the head" in refusal(snug, "train", weights="adapter", train_head=True, **RUN)

    (tmp_path / "base").rename(tmp_path / "moved")
    save_model(tmp_path / "other", seed=1)
    assert "say where it is now with --model" in refusal(snug, "train", state="state", epochs=2)
    assert "lie on other weights" in refusal(snug, "train", state="state", epochs=2, model="other")
    assert snug.json("train", state="state", epochs=2, model="moved")[-1]["epochs"] == whole["epochs"][1:]


def test_frozen_weights_are_held_once_in_16_bits_or_in_4(snug, tmp_path):
    sizes = {"vocab_size": 512, "hidden_size": 512, "intermediate_size": 1024, "num_hidden_layers": 2}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama", "num_attention_heads": 4} | sizes))
    blocks, ends, adapters = 2 * 512 * (4 * 512 + 3 * 1024), 2 * 512 * 512, 2 * 4 * (8 * 512 + 3 * 1536)
    for bytes_each, options in ((2, {}), (36 / 64, {"quantize": "nf4"})):
        (plan,) = snug.json("plan", model=".", lora=4, size=16, batch=1, device="h100", **options)
        assert plan["breakdown"]["weights"] == pytest.approx(bytes_each * blocks + 2 * ends + 4 * adapters, rel=0.01)
        assert plan["breakdown"]["gradients"] == 4 * adapters


def test_fit_gives_the_longest_context(snug, tmp_path):
    AutoConfig.for_model("llama", **SIZES, **HEADS).save_pretrained(tmp_path)
    options = {"model": ".", "batch": 2, "lora": 2, "device": "cpu", "threads": 1}
    # The search's luck moves the smallest arena by a tenth from one size to the next.
    budget = snug.json("plan", size=3300, **options)[0]["minimum_budget_bytes"]
    longest = snug.json("fit", budget=budget, **options)[0]["max_size"]
    assert longest >= 3000
    assert [snug.run("plan", size=longest + more, budget=budget, **options).returncode for more in (0, 1)] == [0, 3]


def test_bad_input_is_named_before_training(snug, tmp_path, rows):
    model = save_model(tmp_path / "base", shard="10KB")
    options = {"model": "base", "save_weights": "out"} | RUN
    for words, message in [
        ("--merge", "--merge needs --lora"),
        ("--quantize nf4", "there are none; train with LoRA"),
        ("--lora 2 --lora-targets q_proj,query", "cannot adapt 'query': the names of the model's linear layers end in"),
    ]:
        assert message in refusal(snug, "train", *words.split(), **options)
    assert "would replace the input" in refusal(snug, "train", **options | {"save_weights": "base"})
    add_adapters(tmp_path / "dora", model, use_dora=True, target_modules=["q_proj"])
    assert "use_dora is true, but snug has only plain LoRA" in refusal(snug, "train", weights="dora", **options)
    assert "cannot be both a model and adapters" in refusal(snug, "train", **options | {"save_weights": "dora"})

    for mask in ((1 - rows["attention_mask"].flip(0)) * -1e4, rows["attention_mask"] * 2):
        save_file(rows | {"attention_mask": mask}, tmp_path / "rows")
        assert "must be 1 for a token and 0 for padding" in refusal(snug, "train", **options)
    rows["labels"][5] = -100
    save_file(rows, tmp_path / "rows")
    assert "row 5 of 'input_ids' has nothing to learn from" in refusal(snug, "train", **options)
    rows["input_ids"][2, 7] = 97
    save_file(rows, tmp_path / "rows")
    assert "input_ids[2,7] is the token 97, but the model's vocabulary is 0 to 96" in refusal(snug, "train", **options)
    shard = sorted((tmp_path / "base").glob("model-*"))[1]
    shard.unlink()
    assert f"{shard.name}' is missing" in refusal(snug, "train", **options)
    assert not (tmp_path / "out").exists()

    (tmp_path / "other").mkdir()
    shutil.copy(tmp_path / "base" / "config.json", tmp_path / "other")
    done = snug.run("train", model="other", data="synthetic", size=8, steps=1, device="cpu")
    assert done.returncode == 0 and "starts from random ones" in done.stderr and "tokens/s" in done.stdout
    (tmp_path / "other" / "pytorch_model.bin").touch()
    assert "only as safetensors" in refusal(snug, "train", model="other", data="synthetic")


@pytest.mark.parametrize(
    "setting",
    [
        {"model_type": "gemma"},
        {"architectures": ["LlamaForSequenceClassification"]},
        {"rope_scaling": {"type": "longrope", "factor": 2}},
        {"partial_rotary_factor": 0.5},
        {"hidden_act": "mish"},
        {"quantization_config": {"bits": 4}},
        {"num_key_value_heads": 3},
        {"layer_types": ["full_attention", "linear_attention"]},
        {"hidden_size": "32"},
    ],
)
def test_a_setting_that_is_not_honoured_is_refused(snug, tmp_path, setting):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama"} | SIZES | HEADS | setting))
    key = next(iter(setting)).replace("rope_scaling", "type")
    assert f"config.json': {key} is " in refusal(snug, "plan", model=".")
