"""Draws each ratio beside its target. The rows come as JSON on standard input, and the argument is the file."""

import json
import sys
from statistics import median

import matplotlib.pyplot as plt

TITLES = {
    "durable": "CPU for a durable turn, beside a peer's",
    "hop": "CPU for a delegate hop, beside a peer's",
    "turn": "CPU for a warm turn, beside the bare SDK's",
    "command": "Time of `commonadk run`, beside that of 0.0.2",
    "restart": "Time from a kill to an answer, beside a cold start's",
}
MEETS, MISSES, INK = "#1a7f5a", "#c2410c", "#333333"

rows = [row for row in json.load(sys.stdin) if row["limit"] and not row["work"].endswith(", ready")]
parts = {title: found for part, title in TITLES.items() if (found := [row for row in rows if row["part"] == part])}
heights = [len(found) + 0.5 for found in parts.values()]
plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9, "text.color": INK})
figure, panels = plt.subplots(
    len(parts),
    sharex=True,
    squeeze=False,
    height_ratios=heights,
    figsize=(8, 1.6 + 0.23 * sum(heights)),
    layout="constrained",
)
for [panel], (title, found) in zip(panels, parts.items(), strict=True):
    for line, row in enumerate(found):
        ratios = [ours / beside for ours, beside in zip(row["ours"], row["beside"], strict=True)]
        meets = (ratio := median(ratios)) <= row["limit"]
        panel.hlines(line, min(ratios), max(ratios), color=MEETS if meets else MISSES)
        panel.plot(ratio, line, "o" if meets else "X", color=MEETS if meets else MISSES)
        panel.plot(row["limit"], line, "|", color=INK, markersize=12)
        panel.text(1, line, f"{ratio:.2f}", transform=panel.get_yaxis_transform(), va="center")
    panel.set_yticks(range(len(found)), [row["work"].removesuffix(", answered") for row in found])
    panel.set_ylim(len(found) - 0.4, -0.6)
    panel.set_title(title, loc="left", fontsize=10, fontweight="bold")
    panel.set_xscale("log")
    panel.set_xticks(ticks := [0.02, 0.05, 0.1, 0.2, 0.5, 1, 2], map(str, ticks))
    panel.tick_params(which="both", length=0)
    panel.grid(axis="x", color="#e5e5e5")
    panel.set_frame_on(False)
figure.supxlabel("Ours over theirs; less is better. | is the target, a dot meets it, and a line is the spread.", size=9)
figure.savefig(sys.argv[1], metadata=dict.fromkeys(("Date", "Creator")) if sys.argv[1].endswith(".svg") else None)
