"""Starts a worker: `python -I boot.py PROTOCOL_FOLDER ADDRESS IDENTITY`.

The two packages are loaded by path. Putting their parent folder on sys.path would show the worker
all of the coordinator's site-packages.
"""

import importlib.util
import sys
from pathlib import Path


def _load_package(folder: Path) -> None:
    spec = importlib.util.spec_from_file_location(folder.name, folder / "__init__.py")
    assert spec and spec.loader
    sys.modules[folder.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


if __name__ == "__main__":
    protocol_folder, address, identity = sys.argv[1:]
    del sys.argv[1:]  # a tools.py that parses arguments should not find ours
    _load_package(Path(protocol_folder))
    _load_package(Path(__file__).parent)

    from commonadk_workers.worker import main

    main(address, identity)
