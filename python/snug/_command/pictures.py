"""Picture classifiers from timm, torchvision and transformers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from snug._batches import Tensors
from snug._command import hub
from snug._command.sources import Request, choose_classes, fine_tune_by_default, loading, use_model
from snug._command.tensor_files import survey_tensors
from snug._errors import InputError
from snug._native import native

Size = tuple[int, int]


@dataclass(frozen=True)
class Survey:
    samples: int = 0
    classes: int = 0
    names: tuple[str, ...] = ()
    shape: tuple[int, ...] = ()  # of a tensor file's samples, which are used as they are
    crops: bool = False


@dataclass(frozen=True)
class Habits:
    """How the model's pictures were prepared when it was trained."""

    size: Size
    mean: Sequence[float]
    deviation: Sequence[float]
    classes: int


def _survey(request: Request) -> Survey:
    words = request.words
    data = words.get("--data") or ("fashion-mnist" if words.command == "train" else "synthetic")
    if Path(data).is_file():
        samples, classes, shapes = survey_tensors(Path(data))
        return Survey(samples, classes, shape=shapes.get("inputs", ()))
    if data.lower() == "synthetic" or words.command == "predict":
        return Survey()
    split = words.number("--val-split", float, 0.0) or 0.0
    samples, classes, names, crops = native.survey_pictures(data, split, words.has("--skip-bad-images"))
    return Survey(samples, classes, tuple(names), crops=crops)


class Classifier:
    """What the three libraries have in common."""

    def __init__(self, request: Request, habits: Habits) -> None:
        self.request = request
        self.survey = _survey(request)
        saved = request.saved_info()
        self.size = self._choose_size(tuple(saved.get("size", ())) or habits.size)
        self.classes = choose_classes(request, self.survey.classes, list(self.survey.names), habits.classes)
        self.names = list(self.survey.names) if len(self.survey.names) == self.classes else []
        self.mean = self._choose_numbers("--mean", habits.mean, bool(saved))
        self.deviation = self._choose_numbers("--std", habits.deviation, bool(saved))

    def _choose_size(self, usual: Size) -> Size:
        given = self.request.words.take("--size")
        if given is None:
            return (self.survey.shape[-2], self.survey.shape[-1]) if len(self.survey.shape) == 3 else usual
        if not (sides := re.fullmatch(r" *0*([1-9]\d{0,5})(?: *[x\u00d7] *0*([1-9]\d{0,5}))? *", given, re.I)):
            raise InputError(f"--size: '{given}' is not one size, like 224 or 256x192")
        return int(sides[1]), int(sides[2] or sides[1])

    def _choose_numbers(self, option: str, usual: Sequence[float], saved: bool) -> list[float]:
        words = self.request.words
        if not saved and not self.survey.shape and words.get("--data") != "synthetic":
            words.set_default(option, ",".join(map(str, usual)))
        try:
            return [float(part) for part in (words.get(option) or "").split(",")] if words.has(option) else list(usual)
        except ValueError:
            raise InputError(f"{option}: '{words.get(option)}' is not three numbers with commas") from None

    def use(self, model: torch.nn.Module, settings: object) -> None:
        words = self.request.words
        words.take("--classes")
        channels = self.survey.shape[0] if len(self.survey.shape) == 3 else 3
        example = {"inputs": torch.zeros(2, channels, *self.size)}
        use_model(self.request, model, example, _logits, output="logits", settings=settings)
        # Attention layers want a tenth of the rate that suits convolutions with batch norm.
        has_batch_norm = any(isinstance(module, torch.nn.BatchNorm2d) for module in model.modules())
        fine_tune_by_default(self.request, 1e-3 if has_batch_norm else 1e-4, self.survey.samples, 64)
        crops = self.survey.crops and (words.get("--augment") or "zoom").lower() in ("zoom", "crop")
        if crops and self.request.pretrained and not words.scores and not words.has("--resize", "--weights"):
            words.set_default("--least-crop", 0.5)


def _logits(model: Any, batch: Tensors) -> torch.Tensor:
    result = model(batch["inputs"])
    logits: torch.Tensor = getattr(result, "logits", result)
    return logits


def prepare_timm(request: Request) -> None:
    import timm

    name = request.name.removeprefix("timm:")
    name = f"local-dir:{name}" if Path(name).is_dir() else f"hf-hub:{name}" if re.fullmatch("[^:]+/.+", name) else name
    with loading(request.name), torch.device("meta"):
        sketch = timm.create_model(name)
    config = timm.data.resolve_model_data_config(sketch)
    job = Classifier(request, Habits(config["input_size"][1:], config["mean"], config["std"], sketch.num_classes))
    resized = sketch.pretrained_cfg.get("fixed_input_size") and job.size != tuple(config["input_size"][1:])
    with request.making_model():
        model = timm.create_model(
            name, request.downloads_weights, num_classes=job.classes, img_size=job.size if resized else None
        )
    job.use(model, [timm.__version__, job.classes])

    def describe(folder: Path) -> None:
        pictures = {"input_size": (3, *job.size), "mean": job.mean, "std": job.deviation}
        timm.models._hub.save_config_for_hf(
            model, folder / "config.json", {"label_names": job.names, "pretrained_cfg": pictures}
        )

    request.describe = describe


def prepare_torchvision(request: Request) -> None:
    import torchvision

    name, _, tag = request.name.removeprefix("torchvision:").partition(".")
    if name.lower() not in torchvision.models.list_models(torchvision.models):
        raise InputError(f"torchvision has no picture classifier named '{name}'")
    with loading(request.name):
        weights = torchvision.models.get_model_weights(name)[tag or "DEFAULT"]
    steps = weights.transforms()
    side = steps.crop_size[0]
    job = Classifier(request, Habits((side, side), steps.mean, steps.std, len(weights.meta["categories"])))
    with request.making_model():
        model = torchvision.models.get_model(name, num_classes=job.classes)
        if request.downloads_weights:
            given = torchvision.models.get_model(name, weights=weights)
            own = model.state_dict()
            # Only the head has another shape.
            model.load_state_dict(
                {k: v for k, v in given.state_dict().items() if v.shape == own[k].shape}, strict=False
            )
            if hasattr(given, "transform_input"):
                model.transform_input = given.transform_input
    job.use(model, [torchvision.__version__, job.classes])


def prepare_transformers(request: Request, config: Any) -> None:
    import transformers

    with loading(request.name):
        processor = transformers.AutoImageProcessor.from_pretrained(request.name)
    sides = dict(processor.crop_size if getattr(processor, "do_center_crop", False) else processor.size)
    size = sides.get("height") or sides["shortest_edge"], sides.get("width") or sides["shortest_edge"]
    normalises = getattr(processor, "do_normalize", False)
    mean, deviation = (processor.image_mean, processor.image_std) if normalises else ([0.0] * 3, [1.0] * 3)
    job = Classifier(request, Habits(size, mean, deviation, config.num_labels))
    hub.set_classes(config, job.classes, job.names if not request.words.scores else [])
    model = hub.load_model(request, transformers.AutoModelForImageClassification, config)
    job.use(model, hub.settings_of(model))

    def describe(folder: Path) -> None:
        hub.save_config(model, folder)
        processor.image_mean, processor.image_std, processor.do_normalize = job.mean, job.deviation, True
        if job.size != size:
            processor.size, processor.do_center_crop = {"height": job.size[0], "width": job.size[1]}, False
        processor.save_pretrained(folder)

    request.describe = describe
