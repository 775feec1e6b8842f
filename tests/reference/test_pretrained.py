"""The fold's accuracy where it is hardest: trained weights and real photos, whose features are strongly correlated."""

import os

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from skimage import data
from torchvision.transforms import v2


def photos(count):
    torch.manual_seed(0)
    pictures = [data.astronaut(), data.chelsea(), data.coffee(), data.rocket()]
    crop = v2.Compose([v2.ToImage(), v2.RandomResizedCrop(224), v2.ToDtype(torch.float32, scale=True)])
    crops = torch.stack([crop(pictures[i % len(pictures)]) for i in range(count)])
    labels = torch.tensor([570, 282, 967, 657]).repeat(count // 4)  # gas mask, tiger cat, espresso, missile
    return {"inputs": v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])(crops), "labels": labels}


def test_folded_gradients_are_as_accurate_as_ordinary_fp16(snug, tmp_path, device):
    weights = os.environ.get("SNUG_RESNET50_WEIGHTS") or hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors")
    start = load_file(weights)
    batch = 256 if device == "cuda" else 8
    save_file(photos(batch), tmp_path / "photos")

    def gradients(**options):
        # A huge rate lifts the gradient far above the rounding of the weights.
        step, _ = snug.json(
            "train", device=device, data="photos", batch=batch, weights=weights, steps=1, lr=1024, momentum=0,
            weight_decay=0, save_weights="end", **options,
        )  # fmt: skip
        assert not step["skipped"]
        end = load_file(tmp_path / "end")
        return {key: start[key].double() - end[key] for key in end if key.endswith(("weight", "bias"))}

    exact = gradients(precision="fp32")
    ordinary = gradients(precision="fp16", fold="never")
    for fold in ["always", "auto"] if device == "cuda" else ["always"]:
        folded = gradients(precision="fp16", fold=fold)
        ratios = {key: float((folded[key] - exact[key]).norm() / (ordinary[key] - exact[key]).norm()) for key in exact}
        worst = max(ratios, key=ratios.get)
        median = sorted(ratios.values())[len(ratios) // 2]
        print(f"--fold {fold} on {device}: error ratio {median:.2f} in the median, {ratios[worst]:.2f} in {worst}")
        assert all(ratio <= 3 for ratio in ratios.values()), worst
        assert any(ratio != 1 for ratio in ratios.values())
