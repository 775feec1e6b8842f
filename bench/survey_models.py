"""Draws architectures from torchvision, timm and transformers by a seeded rule, and shrinks them by another."""

import contextlib
import random
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import timm
import torch
import torchvision
import transformers
from kinks import clear_kinks
from torch import nn
from transformers.models.auto import modeling_auto

Inputs = dict[str, torch.Tensor]

MOST_PARAMETERS = 35e6
SAMPLES = 8  # a norm over fewer numbers magnifies rounding
CLASSES = 10
TOKENS = 12
SIDE = 64
SIZE_WORDS = ["atto", "femto", "pico", "nano", "xxs", "xs", "tiny", "mini", "small", "_t", "_s", "0"]
TASKS: dict[str, Any] = {
    "AutoModelForImageClassification": modeling_auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES,
    "AutoModelForSeq2SeqLM": modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    "AutoModelForMaskedLM": modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    "AutoModelForCausalLM": modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
}
# By a pattern for a setting's name, the most that it may be.
SMALL_SETTINGS = {
    r"(num_\w*|n_|encoder_|decoder_)layers?": 2,
    r"num_key_value_heads": 2,
    r"(num_\w*|n_|\w*_attention_)heads?|num_\w*experts|n_routed_experts": 4,
    r"num_experts_per_tok": 2,
    r"hidden_size|d_model|n_embd|dim|emb_dim|embedding_size|word_embed_proj_dim": 64,
    r"head_dim|d_kv|d_head|rotary_dim": 16,
    r"\w*intermediate_size|\w*ffn_dim|d_ff|dff|n_inner|d_inner|hidden_dim": 96,
    r"\w*vocab_size": 200,
    r"(pad|bos|eos|sep|cls)_token_id": 1,
    r"max_position_embeddings|n_positions|image_size": SIDE,
    r"sliding_window": 8,
}


def torchvision_names() -> list[str]:
    """The smallest model of each family that classifies or segments pictures."""
    families: dict[str, list[tuple[int, str]]] = {}
    for part in (torchvision.models, torchvision.models.segmentation):
        for name in torchvision.models.list_models(part):
            if weights := list(torchvision.models.get_model_weights(name)):
                family = torchvision.models.get_model_builder(name).__module__
                families.setdefault(family, []).append((weights[0].meta["num_params"], name))
    return [min(models)[1] for _, models in sorted(families.items())]


def timm_names() -> list[str]:
    """The model of each family whose name sounds smallest."""

    def sound(name: str) -> tuple[int, int, str]:
        return next((i for i, word in enumerate(SIZE_WORDS) if word in name), len(SIZE_WORDS)), len(name), name

    families = [timm.list_models(module=family) for family in sorted(timm.list_modules())]
    return [min(names, key=sound) for names in families if names]


def draw(library: str, seed: int) -> Iterator[str]:
    listed = {"torchvision": torchvision_names, "timm": timm_names}
    names = listed[library]() if library in listed else sorted(set().union(*TASKS.values()))
    random.Random(seed).shuffle(names)
    return iter(names)


def drop_repeats(model: nn.Module) -> None:
    """Of blocks in a row that have the same weights' shapes, two stay."""
    for blocks in list(model.modules()):
        if type(blocks) is nn.Sequential:
            forms = [(type(block), [weight.shape for weight in block.parameters()]) for block in blocks]
            for i in reversed(range(2, len(forms))):
                if len(forms[i][1]) > 2 and forms[i] == forms[i - 1] == forms[i - 2]:
                    del blocks[i]


def make_comparable(model: nn.Module) -> None:
    """Switches randomness off, and stirs the weights that start constant, as a factor of 0 would hide a fault."""
    for module in model.modules():
        for name, value in vars(module).items():
            drops = "drop" in name or (name == "p" and re.search("Drop|Stochastic", type(module).__name__))
            if drops and isinstance(value, float):
                setattr(module, name, 0.0)
    with torch.no_grad():
        for weight in model.parameters():
            if weight.numel() > 0 and weight.min() == weight.max():
                weight.add_(torch.randn_like(weight) / 10)


def small_config(name: str) -> Any:
    usual = transformers.AutoConfig.for_model(name)
    settings = {key: 0.0 for key, value in vars(usual).items() if "drop" in key and isinstance(value, float)}
    for key, value in vars(usual).items():
        for pattern, most in SMALL_SETTINGS.items():
            if re.fullmatch(pattern, key) and type(value) is int:
                settings.setdefault(key, min(value, most))
    settings |= {"use_cache": False, "num_labels": CLASSES, "decoder_start_token_id": 1}
    return transformers.AutoConfig.for_model(name, **settings)


def construct(library: str, name: str) -> Any:
    if library == "torchvision":
        segments = name in torchvision.models.list_models(torchvision.models.segmentation)
        return torchvision.models.get_model(
            name, num_classes=CLASSES, **({"weights_backbone": None} if segments else {})
        )
    if library == "timm":
        with contextlib.suppress(TypeError, AssertionError):
            return timm.create_model(name, num_classes=CLASSES, img_size=SIDE)
        return timm.create_model(name, num_classes=CLASSES)
    task = next(task for task, names in TASKS.items() if name in names)
    return getattr(transformers, task).from_config(small_config(name))


def inputs_for(model: nn.Module, library: str, side: int) -> Inputs:
    pictures = torch.randn(SAMPLES, 3, side, side)
    labels = torch.randint(CLASSES, (SAMPLES,))
    if library != "transformers":
        return {model.forward.__code__.co_varnames[1]: pictures, "labels": labels}
    if model.main_input_name == "pixel_values":
        return {"pixel_values": pictures, "labels": labels}
    ids = torch.randint(3, 100, (SAMPLES, TOKENS))
    mask = (torch.arange(TOKENS) < torch.tensor([[TOKENS - (0, 3, 1)[i % 3]] for i in range(SAMPLES)])).long()
    return {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}


def count_parameters(make: Callable[[], nn.Module]) -> int:
    try:
        with torch.device("meta"):
            model = make()
    except NotImplementedError:  # a few compute their widths with tensors
        model = make()
    return sum(weight.numel() for weight in model.parameters())


def widened(data: Inputs) -> Inputs:
    return {key: tensor.double() if tensor.is_floating_point() else tensor for key, tensor in data.items()}


def build(library: str, name: str) -> tuple[nn.Module, Inputs, list[str]]:
    """The model, a batch, and those of its tensors that the model takes. Raises if the rules give no such model."""
    if count_parameters(lambda: construct(library, name)) > MOST_PARAMETERS:
        raise ValueError("too large")
    torch.manual_seed(0)
    model = construct(library, name).train()
    drop_repeats(model)
    make_comparable(model)
    for side in (SIDE, 224):
        data = inputs_for(model, library, side)
        names = [key for key in data if key != "labels" or library == "transformers"]
        try:
            with torch.no_grad():
                result = model(**{key: data[key][:2] for key in names})
        except (RuntimeError, AssertionError, ValueError):
            if side != SIDE or "input_ids" in data:
                raise
            continue
        if library != "transformers" and isinstance(result, dict):
            data["labels"] = torch.randint(CLASSES, (SAMPLES, side, side))
        break
    wide = widened(data)
    try:
        clear_kinks(model, lambda: model(**{key: wide[key].clone() for key in names}))
    except RuntimeError as error:  # a few do not run in FP64, and are compared all the same
        print(f"{name} keeps its kinks: {error}", file=sys.stderr)
    return model.float(), data, names
