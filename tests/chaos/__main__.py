"""A long storm, over many runtimes. Exits 1 unless it did no harm."""

import argparse
import asyncio
import contextlib
import json
import os
import sys
import tempfile
from pathlib import Path

from support.machine import scrubbed
from support.native import BUILT
from support.postgres import Postgres

from .audit import harm
from .storm import Storm

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--kills", type=int, default=500)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--clients", type=int, default=6)
parser.add_argument("--runtimes", nargs="+", default=BUILT)
parser.add_argument("--islands", action="store_true", help="wire each delegation natively")
parser.add_argument("--postgres", action="store_true", help="three coordinators on one database, which restarts")
options = parser.parse_args()

folder = Path(tempfile.mkdtemp(prefix="chaos-"))
print(f"The project, its journal and the ledger are in {folder}", file=sys.stderr)
variables = scrubbed(folder)
os.environ.clear()
os.environ.update(variables)
with Postgres() if options.postgres else contextlib.nullcontext() as database:
    storm = Storm(folder, options.runtimes, options.seed, options.clients, options.islands, database)
    figures = asyncio.run(storm.rage(options.kills))
print(json.dumps(figures, indent=2))
sys.exit(bool(harm(figures)))
