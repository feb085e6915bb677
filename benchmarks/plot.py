"""Draws the plot in docs/performance.md from the logs of verified_rate and peers. Needs matplotlib."""

import json
from pathlib import Path

import typer
from matplotlib.figure import Figure

TARGET = 0.98


def main(log: Path, output: Path = Path("docs/images/rates.png")) -> None:
    rows = [json.loads(line) for line in log.read_text().splitlines()]
    # INT8 against torch is far off this scale; the table has it.
    compared = [row for row in rows if row.get("ratio", 2) < 1.1 and not row["case"].startswith("copy")]
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot([row["ratio"] for row in compared], [f"{row['case']}, {row['peer']}" for row in compared], "o")
    axes.axvline(1, color="grey", linewidth=1)
    axes.axvline(TARGET, color="grey", linewidth=1, linestyle="--")
    axes.set(
        xlim=(0.97, 1.03), xlabel=f"gpuvet's verified rate ÷ the peer's (dashed: {TARGET})", title=rows[0]["device"]
    )
    axes.invert_yaxis()
    axes.grid(axis="y", alpha=0.3)
    figure.savefig(output, dpi=110)


if __name__ == "__main__":
    typer.run(main)
