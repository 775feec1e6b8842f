"""Text classifiers and decoders, with their text."""

import json
import random
import reprlib
from pathlib import Path
from typing import Any

import numpy as np
import torch

from snug._batches import Tensors
from snug._command import cache, hub, packing, texts
from snug._command.labels import number_labels
from snug._command.rows import Row, holds_text, read_rows
from snug._command.sources import Request, choose_classes, fine_tune_by_default, use_model
from snug._command.tensor_files import survey_tensors
from snug._command.words import note
from snug._errors import InputError

LABELLED = ("text", "label")
# Without --size, rows are as long as the longest text, up to these.
USUAL_MOST_FOR_CLASSES = 512
USUAL_MOST_FOR_DECODERS = 2048


def prepare(request: Request, config: Any) -> None:
    words = request.words
    decoder = hub.is_decoder(config)
    rows: list[Row] = []
    if words.command == "predict" and (files := [word for word in words.words[1:] if holds_text(word)]):
        words.words.remove(files[0])
        rows = read_rows(Path(files[0]), [("text",)], request.encoding)
        return _prepare_classifier(request, config, rows)
    if holds_text(data := words.get("--data") or ""):
        forms = [*texts.FORMS[:-1], LABELLED, texts.FORMS[-1]] if decoder else [LABELLED]
        rows = read_rows(Path(data), forms, request.encoding)
    elif not data and words.command in ("train", "eval") and not words.resumes:
        raise InputError(f"{request.name} takes text; name a file with --data")
    if odd := next((row for row in rows if ("label" in row.cells) != ("label" in rows[0].cells)), None):
        odd.refuse("some rows have a 'label' and some have none")
    if decoder and not (rows and "label" in rows[0].cells):
        return _prepare_decoder(request, config, rows)
    return _prepare_classifier(request, config, rows)


def _choose_size(request: Request, limit: int, usual: int) -> int:
    size = request.words.number("--size", int, 2)
    request.words.take("--size")
    if size and size > limit:
        raise InputError(f"--size is {size}, but {request.name} takes at most {limit} tokens")
    return size or min(limit, usual)


def _rounded_up(length: int) -> int:
    return -(-length // 8) * 8


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _survey(request: Request, config: Any, usual: int) -> tuple[int, int, dict[str, int]]:
    """With no text: the samples and classes of a token file, if there is one, and the tokens of each input."""
    data = Path(request.words.get("--data") or "")
    if not data.is_file():
        size = _choose_size(request, hub.most_tokens(config, None), usual)
        return 0, 0, {"input_ids": size, "attention_mask": size}
    samples, classes, shapes = survey_tensors(data)
    shape = shapes.get("input_ids", shapes.get("inputs", ()))
    if len(shape) != 1:
        raise InputError(f"'{data}' needs 'input_ids' of the shape [samples,tokens]")
    return (
        samples,
        classes,
        dict.fromkeys(["input_ids", "attention_mask", *{"token_type_ids"} & shapes.keys()], shape[0]),
    )


def _example(inputs: dict[str, int]) -> Tensors:
    return {name: torch.ones(2, size, dtype=torch.int64) for name, size in inputs.items()}


def _prepare_classifier(request: Request, config: Any, rows: list[Row]) -> None:
    import transformers

    words = request.words
    tokenizer = None
    names: list[str] = []
    if rows:
        tokenizer = hub.load_tokenizer(request)
        if tokenizer.pad_token is None:
            tokenizer.pad_token = tokenizer.eos_token
        if getattr(config, "pad_token_id", None) is None:
            config.pad_token_id = tokenizer.pad_token_id
        tensors = _tokenise_to_classify(request, rows, tokenizer, hub.most_tokens(config, tokenizer))
        inputs = {name: array.shape[1] for name, array in tensors.items()}
        own = [config.id2label[i] for i in range(config.num_labels)] if hub.has_classifier(config) else []
        names = request.saved_classes() or own
        if words.command == "predict":
            words.words.append(str(cache.token_file(tensors, {"class_names": json.dumps(names)})))
        else:
            labels, names = number_labels(rows, names, may_differ=not (words.scores and names))
            if len(set(labels)) < 2 and words.command == "train":
                raise InputError(f"every row has the label {names[labels[0]]!r}, which leaves nothing to learn")
            names += [str(number) for number in range(len(names), words.number("--classes", int, 1) or 0)]
            tensors["labels"] = np.array(labels, np.int32)
            words.set("--data", cache.token_file(tensors, {"class_names": json.dumps(names)}))
        samples, classes = len(rows), len(names)
    else:
        samples, classes, inputs = _survey(request, config, 128)
    hub.set_classes(config, choose_classes(request, classes, names, config.num_labels), names)
    words.take("--classes")
    model = hub.load_model(request, transformers.AutoModelForSequenceClassification, config)
    use_model(request, model, _example(inputs), _logits, output="logits", settings=hub.settings_of(model))
    trained = round(samples * (1 - (words.number("--val-split", float, 0.0) or 0.0)))
    fine_tune_by_default(request, 3e-4 if words.has("--lora") else 5e-5, trained, 32)
    request.describe = lambda folder: _describe(folder, model, tokenizer)


def _tokenise_to_classify(request: Request, rows: list[Row], tokenizer: Any, limit: int) -> dict[str, Any]:
    strings = [row.text("text") for row in rows]
    if empty := next((row for row, text in zip(rows, strings, strict=True) if not text.strip()), None):
        empty.refuse("the text is empty")
    lengths = [len(ids) for ids in tokenizer(strings, verbose=False).input_ids]
    # At the size of training, the same table gives the same file, whose held-out rows the weights then know.
    trained_at = request.saved_info().get("size", [0])[0] if request.words.command == "eval" else 0
    size = _choose_size(request, limit, trained_at or min(USUAL_MOST_FOR_CLASSES, _rounded_up(max(lengths))))
    if long := [row.line for row, length in zip(rows, lengths, strict=True) if length > size]:
        note(
            f"{_count(len(long), 'row')} of {len(rows):,} had more than {size} tokens, and the model sees only the "
            f"first {size}: lines {reprlib.repr(long)}. The longest has {max(lengths):,}; see --size"
        )
    tokens = tokenizer(strings, padding="max_length", padding_side="right", truncation=True, max_length=size)
    tokenizer.backend_tokenizer.no_padding()  # or it would be saved with them
    tokenizer.backend_tokenizer.no_truncation()
    return {name: np.array(tokens[name], np.int32) for name in ("input_ids", "attention_mask")}


def _logits(model: Any, batch: Tensors) -> torch.Tensor:
    logits: torch.Tensor = model(**batch).logits
    return logits


def _next_token_loss(model: Any, batch: Tensors) -> torch.Tensor:
    loss: torch.Tensor = model(**batch, use_cache=False).loss
    return loss


def _describe(folder: Path, model: Any, tokenizer: Any) -> None:
    hub.save_config(model, folder)
    if tokenizer:
        tokenizer.save_pretrained(folder)


def _prepare_decoder(request: Request, config: Any, rows: list[Row]) -> None:
    import transformers

    words = request.words
    native = config.model_type in hub.NATIVE_DECODERS
    tokenizer = hub.load_tokenizer(request) if rows else None
    if rows:
        tensors = tokenise_for_decoder(request, rows, tokenizer, config, packs=native)
        words.set("--data", cache.token_file(tensors))
    if native:
        if not request.pretrained:
            raise InputError("--no-pretrained: give this decoder a folder that holds config.json and no weights")
        words.set("--model", hub.local_folder(request))
        return
    samples, _, inputs = _survey(request, config, 1024)
    model = hub.load_model(request, transformers.AutoModelForCausalLM, config)
    # Padding comes last, where no token that counts can see it.
    example = _example(dict.fromkeys(["input_ids", "labels"], inputs["input_ids"]))
    use_model(request, model, example, _next_token_loss, output="loss", settings=hub.settings_of(model))
    fine_tune_by_default(request, 2e-4 if words.has("--lora") else 5e-5, samples, 8)
    request.describe = lambda folder: _describe(folder, model, tokenizer)


def tokenise_for_decoder(
    request: Request, rows: list[Row], tokenizer: Any, config: Any, *, packs: bool
) -> packing.Tensors:
    tokenised = [texts.tokenise(row, tokenizer) for row in rows]
    for row, parts in zip(rows, tokenised, strict=True):
        if (highest := max(int(text.ids.max()) for text in parts)) >= config.vocab_size:
            token = tokenizer.convert_ids_to_tokens(highest)
            row.refuse(
                f"the token {token!r} is number {highest}, outside the model's vocabulary of {config.vocab_size}"
            )
    lengths = [max(map(len, parts)) for parts in tokenised]
    size = _choose_size(request, hub.most_tokens(config, None), min(USUAL_MOST_FOR_DECODERS, _rounded_up(max(lengths))))
    pieces = [[piece for text in parts for piece in packing.cut(text, size)] for parts in tokenised]
    if long := [row.line for row, length in zip(rows, lengths, strict=True) if length > size]:
        note(
            f"{_count(len(long), 'row')} of {len(rows):,} had more than {size} tokens, and each goes on in further "
            f"rows: lines {reprlib.repr(long)}. The longest has {max(lengths):,}; see --size"
        )
    if idle := [(row.line, len(p) - 1) for row, own in zip(rows, pieces, strict=True) for p in own if not p.counted()]:
        note(
            f"{_count(sum(tokens for _, tokens in idle), 'prompt token')} lay too far before any answer to share a row "
            f"with it, and the model does not see them: lines {reprlib.repr(sorted({line for line, _ in idle}))}"
        )
    tensors: packing.Tensors = {}
    for prefix, part in _hold_out(request, [[piece for piece in own if piece.counted()] for own in pieces]).items():
        packed = packing.pack(part, size) if packs else [[piece] for piece in part]
        tensors |= {prefix + name: array for name, array in packing.to_tensors(packed, size, packs).items()}
    return tensors


def _hold_out(request: Request, documents: list[list[texts.Text]]) -> dict[str, list[texts.Text]]:
    """Whole documents, so that none is on both sides; of a single one, its end. They do not depend on --seed."""
    share = request.words.number("--val-split", float, 0.0)
    request.words.take("--val-split")
    if not share:
        return {"": [piece for document in documents for piece in document]}
    if share >= 1:
        raise InputError(f"--val-split is {share}, but must be less than 1")
    if len(documents) == 1:
        documents = [[piece] for piece in documents[0]]
        order = list(reversed(range(len(documents))))
    else:
        order = random.Random(0).sample(range(len(documents)), len(documents))
    if len(documents) < 2:
        raise InputError("--val-split needs two rows or more, but all the text fits one")
    held = set(order[: min(max(1, round(share * len(documents))), len(documents) - 1)])
    return {
        prefix: [piece for place, document in enumerate(documents) if (place in held) == is_held for piece in document]
        for prefix, is_held in (("", False), ("held_out.", True))
    }
