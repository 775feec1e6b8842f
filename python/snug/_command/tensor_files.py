from pathlib import Path

from safetensors import safe_open

from snug._batches import Shapes
from snug._command.sources import loading


def survey_tensors(path: Path) -> tuple[int, int, Shapes]:
    """A safetensors file's samples, the classes that its labels need, and the shape of a sample of each tensor."""
    with loading(str(path)), safe_open(path, "pt") as file:
        shapes = {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118
        labels = [file.get_tensor(name) for name in ("labels", "held_out.labels") if len(shapes.get(name, ())) == 1]
        samples = max((shape[0] for shape in shapes.values() if shape), default=0)
        classes = max((int(part.max()) + 1 for part in labels), default=0)
    return samples, classes, {name: shape[1:] for name, shape in shapes.items()}
