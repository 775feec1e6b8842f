"""FCOS against torchvision, its score against pycocotools, and COCO folders as tools export them."""

import copy
import json

import numpy as np
import pytest
import torch
import torchvision
from kinks import clear_kinks
from PIL import Image, ImageDraw
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from safetensors.torch import load_file, save_file
from torchvision.transforms.functional import to_tensor

HEIGHT, WIDTH = 90, 150
IDS = [3, 17, 90]
# Left, top, width, height, the category, and whether it is a crowd.
BOXES = [
    [(10, 12, 50, 40, 3, 0), (30, 20, 20.5, 22, 17, 0), (2, 1, 146, 88, 90, 0), (100, 40, 45, 45, 3, 1)],
    [],
    [(70, 5, 75, 80, 17, 0), (5, 50, 30, 30, 3, 0), (40, 30, 26, 36, 3, 0)],
]


@pytest.fixture
def coco(tmp_path):
    """Writes the pictures, and returns their annotations."""
    random = np.random.default_rng(0)
    (tmp_path / "d" / "annotations").mkdir(parents=True)
    (tmp_path / "d" / "train2017").mkdir()
    file = {"info": {}, "annotations": [], "images": [], "categories": [{"id": i, "name": f"c{i}"} for i in IDS[::-1]]}
    for number, boxes in enumerate(BOXES):
        picture = Image.fromarray(random.integers(256, size=(HEIGHT, WIDTH, 3), dtype=np.uint8))
        file["images"].append({"id": 10 + number, "file_name": f"{number}.png", "height": HEIGHT, "width": WIDTH})
        for x, y, w, h, category, crowd in boxes:
            ImageDraw.Draw(picture).ellipse((x, y, x + w, y + h), outline=(category * 14 % 256, 200, 0), width=5)
            entry = {"image_id": 10 + number, "category_id": category, "bbox": [x, y, w, h], "iscrowd": crowd}
            file["annotations"].append(
                entry | {"id": 500 + len(file["annotations"]), "area": w * h, "segmentation": [[1]]}
            )
        picture.save(tmp_path / "d" / "train2017" / f"{number}.png")
    write(tmp_path, file)
    return file


def write(folder, file, name="annotations/instances_train2017.json"):
    (folder / "d" / name).write_text(json.dumps(file))


def twin(classes):
    torch.manual_seed(0)
    model = torchvision.models.detection.fcos_resnet50_fpn(
        weights_backbone=None, num_classes=classes, min_size=HEIGHT, max_size=WIDTH
    )
    for name, gamma in model.named_parameters():
        if name.endswith("bn3.weight"):
            torch.nn.init.constant_(gamma, 0.2)
    torch.nn.init.constant_(model.head.regression_head.bbox_reg.bias, 1.8)
    return model


def pictures_in(folder):
    return sorted((folder / "d" / "train2017").iterdir())


def test_losses_and_gradients_match_torchvision(snug, tmp_path, coco):
    model = twin(3)
    targets = []
    for boxes in BOXES:
        rows = torch.tensor([(x, y, x + w, y + h, IDS.index(c)) for x, y, w, h, c, crowd in boxes if not crowd])
        targets.append({"boxes": rows.view(-1, 5)[:, :4].double(), "labels": rows.view(-1, 5)[:, 4].long()})
    pictures = [to_tensor(Image.open(file)).double() for file in pictures_in(tmp_path)]
    model.train().backbone.eval()
    start, loss = clear_kinks(model, lambda: sum(model(pictures, targets).values()))
    loss.backward()

    save_file(start, tmp_path / "start")
    # After one step SGD's momentum is the gradient.
    options = {"size": f"{HEIGHT}x{WIDTH}", "batch": 3, "steps": 1, "lr": 1e-9, "weight_decay": 0, "freeze_norm": True}
    options |= {"model": "fcos_resnet50_fpn", "weights": "start", "data": "d", "device": "cpu", "micro_batch": 2}
    step, _ = snug.json("train", state="state", **options)
    ours = {name.split("/")[-1]: tensor for name, tensor in load_file(tmp_path / "state").items()}
    assert step["loss"] == pytest.approx(loss.item(), rel=1e-5)
    pairs = [(ours[name + ".momentum"], p.grad) for name, p in model.named_parameters()]
    errors = torch.stack([(mine - theirs).norm() / theirs.norm().clamp(1e-12) for mine, theirs in pairs])
    print(f"errors: median {errors.median():.1e}, largest {errors.max():.1e}")
    assert errors.max() < 1e-4


def test_boxes_match_torchvision_and_their_score_pycocotools(snug, tmp_path, coco):
    model = twin(91).eval()
    with torch.no_grad():
        model.head.classification_head.cls_logits.bias[IDS] = -1
        found = model([to_tensor(Image.open(file)) for file in pictures_in(tmp_path)])
    save_file(model.state_dict(), tmp_path / "w")
    job = {"model": "fcos_resnet50_fpn", "weights": "w", "size": f"{HEIGHT}x{WIDTH}", "device": "cpu"}
    lines = snug.json("predict", *pictures_in(tmp_path), out="drawn", **job)
    assert Image.open(tmp_path / "drawn" / "1.png").size == (WIDTH, HEIGHT)
    for line, theirs in zip(lines, found, strict=True):
        assert line["classes"][:20] == theirs["labels"][:20].tolist()
        torch.testing.assert_close(torch.tensor(line["scores"]), theirs["scores"], atol=1e-4, rtol=0)
        torch.testing.assert_close(torch.tensor(line["boxes"][:20]), theirs["boxes"][:20], atol=1e-2, rtol=0)

    # True boxes near some of those found give every threshold something to decide.
    results, random = [], np.random.default_rng(1)
    for image, line in zip(coco["images"], lines, strict=True):
        for (x1, y1, x2, y2), score, label in zip(line["boxes"], line["scores"], line["classes"], strict=True):
            entry = {"image_id": image["id"], "category_id": label, "bbox": [x1, y1, x2 - x1, y2 - y1]}
            results.append(entry | {"score": score})
            if random.random() < 0.2:
                box = [x1, y1, (x2 - x1) * random.uniform(0.5, 1), y2 - y1]
                extra = {"id": len(results), "bbox": box, "area": 1, "iscrowd": int(random.random() < 0.1)}
                coco["annotations"].append(entry | extra)
    write(tmp_path, coco)
    truth = COCO(tmp_path / "d" / "annotations" / "instances_train2017.json")
    judge = COCOeval(truth, truth.loadRes(results), "bbox")
    judge.evaluate()
    judge.accumulate()
    judge.summarize()
    (score,) = snug.json("eval", data="d", **job)
    assert judge.stats[0] > 0.02 and score["map"] == pytest.approx(judge.stats[0], abs=1e-4)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"bbox": [140, 10, 20, 20]}, "the annotation 501 has a box outside its picture"),
        ({"bbox": [10, 10, 0, 20]}, "the annotation 501 has a box with no area"),
        ({"bbox": [10, 10, None]}, "the annotation 501 has no 'bbox'"),
        ({"category_id": 4}, "the annotation 501 has the unknown category 4"),
        ({"image_id": 99}, "the annotation 501 is of the image 99"),
        ({}, "'0.png' of the image 10 and the annotation 500 is missing"),
    ],
)
def test_a_bad_annotation_is_named_before_training(snug, tmp_path, coco, change, cause):
    coco["annotations"][1] |= change
    write(tmp_path, coco)
    if not change:
        pictures_in(tmp_path)[0].unlink()
    done = snug.run("train", model="fcos_resnet50_fpn", data="d", device="cpu", no_save=True)
    assert done.returncode == 2 and cause in done.stderr, done.stderr


def test_other_tools_exports_give_the_same_loss(snug, tmp_path, coco):
    job = {"model": "fcos_resnet50_fpn", "size": "32x64", "batch": 3, "steps": 1, "device": "cpu", "no_save": True}
    job |= {"freeze": "backbone", "freeze_norm": True}
    expected = snug.json("train", data="d", **job)[0]["loss"]
    (tmp_path / "d" / "annotations" / "instances_train2017.json").unlink()
    (tmp_path / "d" / "train2017").rename(tmp_path / "d" / "images")

    # Numbers as text, another machine's paths, and boxes drawn on a picture as it is stored, on its side.
    other = copy.deepcopy(coco)
    exif = Image.Exif()
    exif[274] = 6
    Image.open(tmp_path / "d" / "images" / "2.png").rotate(90, expand=True).save(
        tmp_path / "d" / "images" / "2.png", exif=exif
    )
    other["images"][2] |= {"height": WIDTH, "width": HEIGHT}
    for entry in other["annotations"]:
        x, y, w, h = entry["bbox"]
        box = [y, WIDTH - x - w, h, w] if entry["image_id"] == 12 else entry["bbox"]
        entry |= {"bbox": [str(number) for number in box], "image_id": str(entry["image_id"])}
    for image in other["images"]:
        image["file_name"] = "C:\\labels\\" + image["file_name"]
    (tmp_path / "d" / "result.json").write_text(json.dumps(other, indent=2), encoding="utf-8-sig")
    assert snug.json("train", data="d", **job)[0]["loss"] == pytest.approx(expected, rel=1e-3)

    (tmp_path / "d" / "result.json").unlink()
    (tmp_path / "d" / "images").rename(tmp_path / "d" / "train")
    (tmp_path / "d" / "valid").symlink_to("train")
    write(tmp_path, other, "train/_annotations.coco.json")
    step, summary = snug.json("train", data="d", **job)
    assert step["loss"] == pytest.approx(expected, rel=1e-3) and summary["classes"] == ["c3", "c17", "c90"]
    assert 0 <= summary["map"] < 0.5
