"""Wheels made on the spot, and leave for uv to reach the package index."""

import zipfile

from .machine import INSTALLER_VARIABLES


def write_wheel(folder, name, version, *requires):
    """Its one module has a VERSION."""
    folder.mkdir(exist_ok=True)
    path, about = folder / f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {requirement}\n" for requirement in requires)
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{name}.py", f"VERSION = {version!r}")
        wheel.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}")
        wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{about}/RECORD", "")
    return path


def reach_index(monkeypatch):
    monkeypatch.delenv("UV_OFFLINE")
    for name in INSTALLER_VARIABLES.keys() - {"PATH"}:
        monkeypatch.setenv(name, INSTALLER_VARIABLES[name])
