"""Files for the C++ command. Each is named by what it was made from, so none is ever stale."""

import contextlib
import hashlib
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors.numpy
import torch
from numpy.typing import NDArray

from snug._errors import InputError
from snug._files import replacing

MOST_BYTES = 8 << 30
# Another command may be about to open a file that it has just prepared.
SAFE_SECONDS = 600
STARTED = time.time()


def _prepared(digest: str, suffix: str, write: Callable[[Path], None]) -> Path:
    path = _place(digest, suffix)
    if path.exists():
        with contextlib.suppress(OSError):
            os.utime(path)
    else:
        write(path)
        _prune(path.parent)
    return path


def _prune(folder: Path) -> None:
    """Deletes the files that were used longest ago."""
    files = []
    for path in folder.iterdir():
        with contextlib.suppress(OSError):
            files.append((path.stat(), path))
    total = 0
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
        total += status.st_size
        if total > MOST_BYTES and status.st_mtime < STARTED - SAFE_SECONDS:
            with contextlib.suppress(OSError):
                path.unlink()


def _place(digest: str, suffix: str) -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "snug"
    folder = Path(os.environ.get("SNUG_CACHE_DIR") or base).resolve() / "prepared"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds the user's text
    except OSError as error:
        raise InputError(f"cannot make '{folder}': {error.strerror}; name another cache in SNUG_CACHE_DIR") from None
    return folder / (digest[:24] + suffix)


def _feed(digest: Any, array: NDArray[Any]) -> None:
    digest.update(f"{array.shape}{array.dtype}".encode())
    digest.update(array.data)


def token_file(tensors: dict[str, NDArray[Any]], metadata: dict[str, str] | None = None) -> Path:
    digest = hashlib.sha256(json.dumps([list(tensors), metadata]).encode())
    for array in tensors.values():
        _feed(digest, array)

    def write(path: Path) -> None:
        with replacing(path) as draft:
            safetensors.numpy.save_file(tensors, draft, metadata)

    return _prepared(digest.hexdigest(), ".safetensors", write)


def model_file(model: torch.nn.Module, settings: object, write: Callable[[Path], None]) -> Path:
    """`settings` is all that the graph depends on, besides PyTorch and this package."""
    digest = hashlib.sha256(json.dumps([torch.__version__, settings], default=str).encode())
    for source in sorted(Path(__file__).resolve().parent.parent.rglob("*.py")):
        digest.update(source.read_bytes())
    for name, tensor in model.state_dict().items():
        digest.update(f"{name}{tensor.shape}".encode())
        if not tensor.is_meta:
            _feed(digest, tensor.contiguous().view(-1).view(torch.uint8).numpy())
    return _prepared(digest.hexdigest(), ".pt2", write)
