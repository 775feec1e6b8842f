"""Plans ResNet-50, ViT-B/16 and BERT for an H100, once as PyTorch exports them and once as snug has them built in."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import torchvision
import transformers

SNUG = Path(__file__).parent.parent / "build" / "snug"
TOKENS = 128


def export(name: str, path: Path) -> None:
    with torch.device("meta"):
        if name == "bert_base":
            config = transformers.BertConfig()
            config.num_labels = 1000
            model = transformers.BertForSequenceClassification(config)
            names = ["input_ids", "attention_mask", "token_type_ids"]
            example = {key: torch.ones(2, TOKENS, dtype=torch.long) for key in names}
        else:
            model, example = torchvision.models.get_model(name), {"x": torch.empty(2, 3, 224, 224)}
    shapes = {key: {0: torch.export.Dim.DYNAMIC} for key in example}
    torch.export.save(torch.export.export(model.train(), (), example, dynamic_shapes=shapes), path)


def plan(*words: object) -> Any:
    command = [SNUG, "plan", "--device", "h100", "--batch", 128, "--json", *words]
    return json.loads(subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=True).stdout)


def main(folder: Path) -> None:
    print("| Model | Built in | Imported |\n|---|---|---|")
    for name, size in {"resnet50": 224, "vit_b_16": 224, "bert_base": TOKENS}.items():
        path = folder / f"{name}.pt2"
        if not path.exists():
            export(name, path)
        plans = [plan("--model", model, "--size", size) for model in (name, path)]
        cells = [f"{each['step_ms']:.2f} ms, {each['peak_bytes'] / 2**20:.0f} MiB" for each in plans]
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1] if len(sys.argv) > 1 else temporary))
