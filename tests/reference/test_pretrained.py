"""Trained weights and real photos."""

import os

import pytest
import torch
import torchvision
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file, save_file
from skimage import data
from torchvision.transforms import v2


@pytest.fixture
def weights():
    return os.environ.get("SNUG_RESNET50_WEIGHTS") or hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors")


def test_predictions_are_pytorchs(snug, tmp_path, weights, device):
    model = torchvision.models.resnet50().eval()
    model.load_state_dict(load_file(weights))
    names = ["astronaut.png", "chelsea.jpg", "coffee.jpg", "rocket.jpg", "camera.png", "clock.jpg", "coins.jpg"]
    for name in names:
        Image.fromarray(getattr(data, name[:-4])()).save(tmp_path / name)
    prepare = torchvision.models.ResNet50_Weights.IMAGENET1K_V1.transforms()
    lines = snug.json("predict", *names, weights=weights, device=device)
    with torch.no_grad():
        expected = model(torch.stack([prepare(Image.open(tmp_path / name).convert("RGB")) for name in names]))
    assert [line["label"] for line in lines] == expected.argmax(1).tolist()

    # A picture of the input's own size is not resampled, so both sides see the same tensor.
    crop = Image.fromarray(data.chelsea()[30:254, 100:324])
    crop.save(tmp_path / "crop.png")
    (line,) = snug.json("predict", "crop.png", weights=weights, device=device, precision="fp32", resize="whole")
    with torch.no_grad():
        same = v2.functional.normalize(v2.functional.pil_to_tensor(crop) / 255, prepare.mean, prepare.std)
        error = (torch.tensor(line["logits"]) - model(same[None])[0]).abs().max()
    print(f"largest difference in a logit on {device}: {error:.1e}")
    assert error < 1e-3


def crops_of_photos(count):
    torch.manual_seed(0)
    pictures = [data.astronaut(), data.chelsea(), data.coffee(), data.rocket()]
    crop = v2.Compose([v2.ToImage(), v2.RandomResizedCrop(224), v2.ToDtype(torch.float32, scale=True)])
    crops = torch.stack([crop(pictures[i % len(pictures)]) for i in range(count)])
    labels = torch.tensor([570, 282, 967, 657]).repeat(count // 4)  # gas mask, tiger cat, espresso, missile
    return {"inputs": v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])(crops), "labels": labels}


def test_folded_gradients_are_as_accurate_as_ordinary_fp16(snug, tmp_path, weights, device):
    """This is the hardest case for the fold, as such features are strongly correlated."""
    start = load_file(weights)
    batch = 256 if device == "cuda" else 8
    save_file(crops_of_photos(batch), tmp_path / "photos")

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
