"""Fine-tunes a hub model on text with `python -m snug`, and with PyTorch on the same rows in the same order.

    python bench/text_curves.py --model HuggingFaceTB/SmolLM2-135M-Instruct --data book.txt --size 128 --steps 8

It prints both curves, and the held-out loss before and after. The saved folder is scored again by `transformers`.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file

from snug._command.main import PROGRAM, prepare
from snug._command.words import Words

Rows = dict[str, torch.Tensor]


def snug(*words: str) -> list[dict[str, Any]]:
    """`python -m snug`, without importing PyTorch again."""
    line = Words([*words, "--json"])
    prepare(line)
    done = subprocess.run([PROGRAM, *line.words], stdout=subprocess.PIPE, check=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def token_rows(options: list[str]) -> tuple[Rows, Rows]:
    """Those that the command trains on, and those that it holds out."""
    words = Words(["eval", *options])
    prepare(words)
    tensors = {name: tensor.long() for name, tensor in load_file(str(words.get("--data"))).items()}
    names = [name for name in tensors if not name.startswith("held_out.")]
    return {name: tensors[name] for name in names}, {name: tensors[f"held_out.{name}"] for name in names}


def load(name: str | Path, device: str) -> Any:
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return model.to(device)


def loss_of(model: Any, rows: Rows, first: int, count: int) -> torch.Tensor:
    batch = {name: tensor[first : first + count].to(model.device) for name, tensor in rows.items()}
    loss: torch.Tensor = model(**batch, use_cache=False).loss
    return loss


@torch.no_grad()
def score(model: Any, rows: Rows) -> float:
    counts = (rows["labels"][:, 1:] != -100).sum(1).tolist()
    return float(
        sum(loss_of(model.eval(), rows, row, 1).item() * count for row, count in enumerate(counts)) / sum(counts)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", required=True)
    parser.add_argument("--data", required=True)
    parser.add_argument("--size", default="512")
    parser.add_argument("--val-split", default="0.1")
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--lr", type=float, default=5e-5)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()

    options = [f"--model={args.model}", f"--data={args.data}", f"--size={args.size}", f"--val-split={args.val_split}"]
    options += [f"--batch={args.batch}", f"--device={args.device}", "--precision=fp32"]
    training, held_out = token_rows(options)
    if len(training["labels"]) < (args.steps + 1) * args.batch:
        parser.error(f"the text fills only {len(training['labels'])} rows; take fewer steps")
    recipe = [f"--steps={args.steps}", f"--lr={args.lr}", "--optimizer=adamw", "--weight-decay=0.01", "--clip=1"]
    recipe += ["--schedule=constant", "--warmup=0", "--no-shuffle"]
    before = snug("eval", *options)[-1]["loss"]
    with tempfile.TemporaryDirectory() as folder:
        lines = snug("train", *options, *recipe, f"--save-weights={folder}/tuned")
        after = snug("eval", *options, f"--model={folder}/tuned")[-1]["loss"]
        loaded_back = score(load(Path(folder, "tuned"), args.device), held_out)

    model = load(args.model, args.device)
    print(f"| | snug | PyTorch |\n|---|---|---|\n| Held out, before | {before:.5f} | {score(model, held_out):.5f} |")
    optimizer = torch.optim.AdamW(model.train().parameters(), args.lr, weight_decay=0.01)
    for step, line in enumerate(line for line in lines if "step" in line):
        optimizer.zero_grad()
        loss = loss_of(model, training, step * args.batch, args.batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        print(f"| Step {step + 1} | {line['loss']:.5f} | {loss.item():.5f} |", flush=True)
    print(f"| Held out, after | {after:.5f} | {score(model, held_out):.5f} |")
    print(f"| snug's folder through `from_pretrained` | | {loaded_back:.5f} |")


if __name__ == "__main__":
    main()
