"""Models that `transformers` loads, from the hub or a folder."""

import sys
from pathlib import Path
from typing import Any

import torch

from snug._command.sources import Request, loading
from snug._command.words import note
from snug._errors import InputError

# The families that the C++ command has a model of its own for.
NATIVE_DECODERS = ("llama", "mistral", "qwen2", "qwen3")


def load_config(request: Request) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()
    advice = "" if Path(request.name).is_dir() else "\n--model takes a built-in model, a file, a folder or a hub name"
    with loading(request.name, advice):
        return transformers.AutoConfig.from_pretrained(request.name, trust_remote_code=False)


def is_decoder(config: Any) -> bool:
    from transformers.models.auto import modeling_auto

    causal = modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(config.model_type)
    # BERT and its kin are listed as causal too, though they were trained to see both ways.
    if config.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES or config.is_encoder_decoder:
        return causal in (config.architectures or []) and getattr(config, "is_decoder", False)
    return causal is not None and not has_classifier(config)


def takes_pictures(config: Any) -> bool:
    from transformers.models.auto import modeling_auto

    return config.model_type in modeling_auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES


def has_classifier(config: Any) -> bool:
    return any(name.endswith("ForSequenceClassification") for name in config.architectures or [])


def load_tokenizer(request: Request) -> Any:
    import transformers

    with loading(f"the tokeniser of {request.name}"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(request.name, trust_remote_code=False)
        # With no files, transformers makes one that knows only its special tokens.
        if len(tokenizer) <= len(set(tokenizer.all_special_ids)):
            raise FileNotFoundError("it has no vocabulary; put the model's tokenizer.json beside its config.json")
    return tokenizer


def local_folder(request: Request) -> Path:
    """Downloads what a decoder needs, and not the other formats that many repositories also hold."""
    if Path(request.name).is_dir():
        return Path(request.name)
    from huggingface_hub import snapshot_download

    patterns = ["*.json", "*.jinja", "tokenizer.model", "merges.txt"]
    patterns += ["model*.safetensors"] if not request.words.only_plans else []
    with loading(request.name):
        return Path(snapshot_download(request.name, allow_patterns=patterns, ignore_patterns=["*/*"]))


def set_classes(config: Any, classes: int, names: list[str]) -> None:
    if names or classes != config.num_labels:
        config.id2label = dict(enumerate(names or map(str, range(classes))))
        config.label2id = {name: number for number, name in config.id2label.items()}
    config.problem_type = "single_label_classification" if classes > 1 else None


def load_model(request: Request, kind: Any, config: Any) -> Any:
    """Weights are read from safetensors alone, never from a pickle."""
    folder = Path(request.name)
    if folder.is_dir() and request.downloads_weights and not [*folder.glob("*.safetensors"), *folder.glob("*.bin")]:
        note(f"'{folder}' has no weights, so the model starts from random ones")
        request.pretrained = False
    with request.making_model():
        if not request.downloads_weights:
            with torch.device("meta" if request.words.only_plans else "cpu"):
                return kind.from_config(config, dtype=torch.float32)
        model, report = kind.from_pretrained(
            request.name,
            config=config,
            dtype=torch.float32,
            use_safetensors=True,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
        new = sorted({*report["missing_keys"], *(entry[0] for entry in report["mismatched_keys"])})
        listed = ", ".join(new[:6]) + (f" and {len(new) - 6} more" if len(new) > 6 else "")
    if new and request.words.scores and not request.words.has("--weights"):
        raise InputError(
            f"'{request.name}' has no weights for {listed}, so its answers would be random; train it first"
        )
    if request.saves_adapters and len({name.rpartition(".")[0] for name in new}) > 1:
        raise InputError(
            f"'{request.name}' has no weights for {listed}, and adapters hold only one new layer; add --merge"
        )
    if new and not request.words.resumes:
        note(f"these weights start new: {listed}")
    return model


def settings_of(model: Any) -> object:
    """Its configuration holds the version of transformers too."""
    return type(model).__name__, model.config.to_json_string(use_diff=False)


def save_config(model: Any, folder: Path) -> None:
    model.config.architectures = [type(model).__name__]
    model.config.dtype = torch.float32
    model.config.save_pretrained(folder)
    if model.can_generate():
        model.generation_config.save_pretrained(folder)


def most_tokens(config: Any, tokenizer: Any) -> int:
    limits = [getattr(config, "max_position_embeddings", None), tokenizer.model_max_length if tokenizer else None]
    return min((limit for limit in limits if limit and limit > 0), default=1 << 30)
