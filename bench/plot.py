#!/usr/bin/env python3
"""Draws memory against time from the rows that compare.py saved: plot.py ROWS.json PICTURE.svg"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    run = json.loads(Path(sys.argv[1]).read_text())
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "snug"})
    figure, axes = plt.subplots(figsize=(8, 4.5), layout="constrained")
    ours = sorted((row["mib"] / 1024, row["ms"]) for row in run["rows"] if row["name"].startswith("snug"))
    axes.plot(*zip(*ours, strict=True), "o-", color="tab:green")
    axes.annotate("snug", ours[-1], xytext=(8, -3), textcoords="offset points", color="tab:green", weight="bold")
    for row in run["rows"]:
        if not row["name"].startswith("snug"):
            point = (row["mib"] / 1024, row["ms"])
            colour = "tab:blue" if row["name"].startswith("JAX") else "tab:red"
            axes.plot(*point, "s", color=colour)
            axes.annotate(
                row["name"],
                point,
                xytext=(0, -14 if row["name"] == "JAX" else 7),
                textcoords="offset points",
                ha="center",
                color=colour,
            )
    axes.margins(0.1)
    axes.set(xlabel="memory of the whole process (GiB)", ylabel="ms per step", title=run["title"])
    axes.set_xlim(left=0)
    axes.set_ylim(0, 1.15 * max(row["ms"] for row in run["rows"]))
    axes.grid(alpha=0.3)
    figure.savefig(sys.argv[2], metadata={"Date": None})


if __name__ == "__main__":
    main()
