"""Makes --save-weights a folder that the model's own library loads."""

import itertools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from snug._command.words import Words, note
from snug._errors import InputError
from snug._files import replacing

WEIGHTS = "model.safetensors"


def prepare_folder(words: Words, describe: Callable[[Path], None]) -> None:
    """All but the weights is written before training, so the folder loads whenever and however the run ends."""
    target = words.get("--save-weights")
    if words.command != "train" or words.has("--no-save") or (target or "").endswith(".safetensors"):
        return
    if target is None and (words.has("--state") or words.get("--data") == "synthetic"):
        return
    try:
        folder = Path(target) if target else _new_run_folder()
        with tempfile.TemporaryDirectory(prefix="snug-") as draft:
            describe(Path(draft))
            files = {file.name: file.read_bytes() for file in Path(draft).iterdir() if file.is_file()}
        _refuse_other_model(folder, files)
        folder.mkdir(exist_ok=True)
        for name, data in files.items():
            with replacing(folder / name) as file:
                file.write_bytes(data)
    except OSError as error:
        raise InputError(f"cannot write '{error.filename}': {error.strerror}") from None
    words.set("--save-weights", folder / WEIGHTS)
    if target is None:
        words.set("--state", folder / "run.state")
        note(f"saving into {folder}")


def _refuse_other_model(folder: Path, files: dict[str, bytes]) -> None:
    """Its weights would be left with our configuration if this run saved nothing."""
    if not [*folder.glob("*.safetensors"), *folder.glob("*.bin")]:
        return
    config = folder / "config.json"
    if not config.exists() or config.read_bytes() != files["config.json"] or any(folder.glob("*.index.json")):
        raise InputError(f"--save-weights: '{folder}' holds another model; name a new folder, or remove that one")


def _new_run_folder() -> Path:
    stem = time.strftime("%Y-%m-%d-%H%M%S")
    for number in itertools.count(1):
        folder = Path("snug-runs", stem if number == 1 else f"{stem}-{number}")
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        break
    return folder
