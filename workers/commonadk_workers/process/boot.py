"""Starts the fork server: `python -I boot.py PROTOCOL_FOLDER ADDRESS preload|bare`.

The two packages are loaded by path. Putting their parent folder on sys.path would show the worker
all of the coordinator's site-packages.
"""

import importlib.util
import sys
from pathlib import Path


def load_by_path(path: Path) -> None:
    """A top-level package or module."""
    spec = importlib.util.spec_from_file_location(path.stem, path / "__init__.py" if path.is_dir() else path)
    assert spec and spec.loader
    sys.modules[path.stem] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


if __name__ == "__main__":
    protocol_folder, address, mode = sys.argv[1:]
    del sys.argv[1:]  # a tools.py that parses arguments should not find ours
    load_by_path(Path(protocol_folder))
    load_by_path(Path(__file__).parents[1])

    from commonadk_workers.process.forkserver import main

    main(address, mode)
