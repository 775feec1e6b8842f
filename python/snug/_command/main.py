import json
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

import snug
from snug._command.rows import holds_text
from snug._command.words import Words, note
from snug._errors import InputError

HELP = """
python -m snug also takes:
  --model NAME       A hub name or folder that transformers loads, timm:NAME or torchvision:NAME
  --data FILE        .csv, .tsv or .jsonl with text and label; for a decoder also .txt, or rows with text,
                     with prompt and completion, or with messages
  --no-pretrained    Start such a model from random weights
  --encoding NAME    Of the text, such as cp1252 [UTF-8, or as its byte-order mark says]
"""
BAD_INPUT = 2
PROGRAM = str(Path(snug.__file__).parent / "bin" / "snug")


def main() -> NoReturn:
    words = Words(sys.argv[1:])
    try:
        if words.has("--help", "-h"):
            print(HELP.lstrip(), flush=True)
        elif words.command in ("plan", "train", "eval", "predict", "fit", "verify", "sweep"):
            prepare(words)
    except InputError as error:
        note(str(error))
        sys.exit(BAD_INPUT)
    except ModuleNotFoundError as error:
        note(f"this needs {error.name}, which comes with the extra 'hub': pip install {error.name}")
        sys.exit(BAD_INPUT)
    except KeyboardInterrupt:
        sys.exit(1)
    # The command takes this process's place, and with it the signals, and none of Python's memory stays.
    sys.stdout.flush()
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(PROGRAM, [PROGRAM, *words.words])


def prepare(words: Words) -> None:
    """Replaces what only Python can read with files in the cache."""
    pretrained = not words.take_flag("--no-pretrained")
    encoding = words.take("--encoding")
    name = words.get("--model") or _model_of(Path(words.get("--weights") or ""))
    if not name or name.lower().endswith(".pt2") or _is_built_in(name):
        if holds_text(words.get("--data") or ""):
            raise InputError("text needs a tokeniser; give --model a hub name or a folder, such as one for BERT")
        return

    from snug._command import hub, language, pictures, saving
    from snug._command.sources import Request

    request = Request(words, name, pretrained, encoding)
    if name.startswith("timm:") or "pretrained_cfg" in _read_json(Path(name) / "config.json"):
        _use_weights_folder(words, name)
        pictures.prepare_timm(request)
    elif name.startswith("torchvision:"):
        pictures.prepare_torchvision(request)
    else:
        config = hub.load_config(request)
        if not (hub.is_decoder(config) and config.model_type in hub.NATIVE_DECODERS):
            _use_weights_folder(words, name)
        (pictures.prepare_transformers if hub.takes_pictures(config) else language.prepare)(request, config)
    if request.describe and not request.saves_adapters:
        saving.prepare_folder(words, request.describe)


def _is_built_in(name: str) -> bool:
    if "/" in name or ":" in name:
        return False
    from snug._native import native

    return name.lower() in native.built_in_models()


def _read_json(path: Path) -> dict[str, object]:
    """Whoever loads a damaged file will say so."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _model_of(weights: Path) -> str | None:
    """The model that a folder of weights is of."""
    if weights == Path():
        return None
    if base := _read_json(weights / "adapter_config.json").get("base_model_name_or_path"):
        return str(base)
    return str(weights) if (weights / "config.json").exists() else None


def _use_weights_folder(words: Words, model: str) -> None:
    """The C++ command reads a file that it saved, for the class names and the held-out part that it holds."""
    from snug._command.sources import read_info

    folder = Path(words.get("--weights") or model)
    if not (folder / "config.json").exists() or not (words.has("--weights") or words.scores):
        return
    if read_info(folder / "model.safetensors"):
        words.set("--weights", folder / "model.safetensors")
    elif folder != Path(model):
        raise InputError(f"--weights '{folder}' is a whole model; give it as --model")
    else:
        words.take("--weights")
