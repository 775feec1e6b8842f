"""Imports architectures that a seeded rule draws, and compares one step's loss and gradients with PyTorch's.

    build/venv/bin/python bench/survey.py --cache /tmp/survey

It needs the build's tests/dump_imported. Exports and PyTorch's results are kept in the cache, so a second run only runs
snug. It prints a Markdown table, and exits with 1 if any model gives wrong results.
"""

import argparse
import collections
import gc
import json
import sys
import warnings
from pathlib import Path

from safetensors.torch import load_file, save_file

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT / "tests" / "reference"))

import imported  # noqa: E402
import survey_models  # noqa: E402

TOLERANCE = 1e-4
SHARES = {"torchvision": 0.2, "timm": 0.35, "transformers": 0.45}


def first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:100]}"


def prepare(library: str, name: str, folder: Path, *, dynamic: bool = False) -> str:
    """Returns "exported", or why not. The folder keeps that answer."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "state").exists():
        (folder / "state").write_text(export(library, name, folder, dynamic or library == "transformers"))
    return (folder / "state").read_text()


def export(library: str, name: str, folder: Path, may_be_dynamic: bool) -> str:
    try:
        model, data, names = survey_models.build(library, name)
    except Exception as error:
        return "not built: " + first_line(error)
    example = {key: data[key][:2].clone() for key in names}
    # Pictures' models are exported as most users do, with a static batch. That is the harder form to import.
    for dynamic in (True, False) if may_be_dynamic else (False,):
        try:
            imported.save_case(folder, imported.export(model, example, dynamic), data)
            break
        except Exception as error:
            if not dynamic or "data-dependent" in str(error):
                return "not exported: " + first_line(error)
    save_file(imported.reference(model, data, names), folder / "fp32")
    return "exported"


def in_fp64(library: str, name: str, folder: Path) -> imported.Tensors:
    if not (folder / "fp64").exists():
        model, data, names = survey_models.build(library, name)
        save_file(imported.reference(model.double(), survey_models.widened(data), names), folder / "fp64")
    return load_file(folder / "fp64")


def compare(library: str, name: str, folder: Path, build: Path) -> tuple[str, str]:
    """A verdict and its figures. Where the two differ, FP64 tells whether FP32 itself is good to the tolerance."""
    try:
        runs = imported.run_snug(build, folder, survey_models.SAMPLES, ["none", "min"])
    except imported.Refused as refusal:
        advised = "Its batch is static" in str(refusal) and library != "transformers" and folder.name != "dynamic"
        if advised and prepare(library, name, folder / "dynamic", dynamic=True) == "exported":
            return compare(library, name, folder / "dynamic", build)
        return "refused", "; ".join(line.strip()[:150] for line in str(refusal).splitlines()[:2]).partition("': ")[2]
    except AssertionError as failure:
        return "failed", first_line(failure)
    theirs = load_file(folder / "fp32")
    error, where = max(imported.worst_error(run, theirs) for run in runs)
    if error <= TOLERANCE:
        return "matches", f"{error:.0e}"
    exact = in_fp64(library, name, folder)
    ours, own = max(imported.worst_error(run, exact)[0] for run in runs), imported.worst_error(theirs, exact)[0]
    figures = f"{error:.0e}; from FP64, snug is {ours:.0e} and PyTorch {own:.0e}"
    if ours <= TOLERANCE:
        return "matches FP64", figures
    return ("rounding", figures) if ours <= 4 * own else ("wrong", f"{figures}, in {where}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=60, help="of models that torch.export accepts")
    parser.add_argument("--only-export", action="store_true", help="fills the cache, and runs no snug")
    parser.add_argument("--only-new", action="store_true", help="keeps the earlier verdict of a model that matched")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    gc.freeze()  # exporting would spend much of its time in collections that walk the libraries
    gc.set_threshold(100_000)

    draws = {library: survey_models.draw(library, arguments.seed) for library in SHARES}
    exported: collections.Counter[str] = collections.Counter()
    verdicts: collections.Counter[str] = collections.Counter()
    print("| Model | Verdict | Largest relative error |\n|---|---|---|")
    while exported.total() < arguments.count:
        library = min(draws, key=lambda library: exported[library] / SHARES[library])
        if (name := next(draws[library], None)) is None:
            del draws[library]
            continue
        folder = arguments.cache / f"{library}-{name}"
        verdict, _, figures = prepare(library, name, folder).partition(": ")
        exported[library] += verdict == "exported"
        if verdict == "exported" and not arguments.only_export:
            earlier = json.loads((folder / "verdict").read_text()) if (folder / "verdict").exists() else ["", ""]
            keeps = arguments.only_new and earlier[0] == "matches"
            verdict, figures = earlier if keeps else compare(library, name, folder, arguments.build)
            (folder / "verdict").write_text(json.dumps([verdict, figures]))
        verdicts[verdict] += 1
        print(f"| {library} `{name}` | {verdict} | {figures} |", flush=True)
    print("\n" + ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))
    return 1 if verdicts["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
