import argparse
import importlib
import json
import os
import subprocess
import tempfile
from pathlib import Path

from support import machine

from .processes import PROGRAMS, peer_python

PARTS = (
    *("durable", "cluster", "failover", "hop", "turn", "command", "restart"),
    *("crowd", "soak", "growth", "ceiling", "console"),
)

parser = argparse.ArgumentParser(prog="make bench")
parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
parser.add_argument("--runtimes", nargs="+", choices=machine.RUNTIMES, default=machine.RUNTIMES)
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--chart", type=Path, help="an SVG file to write")
parser.add_argument("--json", type=Path, help="a file for the figures of every round")
options = parser.parse_args()

rows = []
with tempfile.TemporaryDirectory() as scratch:
    variables = machine.scrubbed(scratch)
    os.environ.clear()
    os.environ.update(variables)
    for name in options.only:
        part = importlib.import_module(f".{name}", __package__)
        print(f"\n{part.__doc__.splitlines()[0]}", flush=True)
        (folder := Path(scratch, name)).mkdir()
        for row in part.measure(folder, options.runtimes, options.rounds):
            print(f"  {row}", flush=True)
            rows.append({"part": name, **vars(row)})

if options.json:
    options.json.write_text(json.dumps(rows))
if options.chart:
    command = [peer_python("chart", "matplotlib"), PROGRAMS / "chart.py", options.chart]
    subprocess.run(command, input=json.dumps(rows), text=True, check=True)
