"""Trains LoRA adapters on a 4-bit decoder with snug, and with PEFT on the weights that bitsandbytes gives.

    python bench/qlora.py --model HuggingFaceTB/SmolLM2-135M-Instruct --text /usr/share/common-licenses/GPL-3

It compares the 4-bit values, and prints both curves with the held-out loss before and after. All is FP32 on the CPU.
"""

import argparse
import importlib
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

HELD_OUT_ROWS = 4


def snug(command: str, **options: object) -> list[dict[str, Any]]:
    words = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    program = Path(__file__).parent.parent / "build" / "snug"
    output = subprocess.check_output([str(program), command, *words, "--json", "--device=cpu", "--quantize=nf4"])
    return [json.loads(line) for line in output.splitlines()]


def quantize(model: Any) -> dict[str, torch.Tensor]:
    """Rounds the blocks' linear weights, and returns them."""
    bits = importlib.import_module("bitsandbytes.functional")
    weights = {name: weight.data for name, weight in model.named_parameters() if name.endswith("_proj.weight")}
    for weight in weights.values():
        weight.copy_(bits.dequantize_4bit(*bits.quantize_4bit(weight, blocksize=64, quant_type="nf4")))
    return weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", required=True)
    parser.add_argument("--text", type=Path, required=True)
    parser.add_argument("--size", type=int, default=128)
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--lr", type=float, default=5e-4)
    args = parser.parse_args()

    base = snapshot_download(args.model, allow_patterns=["*.json", "model*.safetensors", "merges.txt"])
    tokenizer: Any = AutoTokenizer.from_pretrained(base)
    ids = torch.tensor(tokenizer(args.text.read_text())["input_ids"])
    rows = ids[: (args.steps + HELD_OUT_ROWS) * args.size].view(-1, args.size)
    training, held_out = rows[: args.steps].clone(), rows[args.steps :].clone()
    model: Any = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    theirs = quantize(model)
    torch.manual_seed(0)
    model = get_peft_model(model, LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"))

    with tempfile.TemporaryDirectory() as folder:
        save_file({"input_ids": training, "held_out.input_ids": held_out}, f"{folder}/rows")
        model.save_pretrained(f"{folder}/start")
        job = {"model": base, "weights": f"{folder}/start", "data": f"{folder}/rows", "batch": 1}
        *_, before = snug("train", **job, steps=0, merge=True, save_weights=f"{folder}/merged")
        ours = load_file(f"{folder}/merged/model.safetensors")
        different = sum(int((ours[name] != weight).sum()) for name, weight in theirs.items())
        print(f"{different} of {sum(weight.numel() for weight in theirs.values())} values differ from bitsandbytes'\n")
        del ours
        *steps, after = snug("train", **job, steps=args.steps, lr=args.lr, no_shuffle=True, no_save=True, budget="min")

    def print_score(when: str, result: dict[str, Any]) -> None:
        with torch.no_grad():
            loss = model(held_out, labels=held_out).loss.item()
        print(f"| Held out, {when} | {result['epochs'][-1]['loss']:.4f} | {loss:.4f} |")

    print("| | snug | PEFT |\n|---|---|---|")
    print_score("before", before)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], args.lr)
    for step, row in zip(steps, training.split(1), strict=True):
        optimizer.zero_grad()
        loss = model(row, labels=row).loss
        loss.backward()
        optimizer.step()
        print(f"| Step {step['step']} | {step['loss']:.4f} | {loss.item():.4f} |")
    print_score("after", after)
    print(f"\nsnug held {after['measured_peak_bytes'] >> 20} MiB of the {after['peak_bytes'] >> 20} that it planned")


if __name__ == "__main__":
    main()
