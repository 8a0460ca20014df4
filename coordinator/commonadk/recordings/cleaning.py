"""Makes a run's texts and files fit to commit. The journal has masked the secrets that its coordinator knew."""

import base64
import contextlib
import os
import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from commonadk.engine.state.own_secrets import secrets_of
from commonadk.engine.state.run_state import RunState
from commonadk.engine.state.secrets import Secrets
from commonadk.errors import CommonADKError
from commonadk.project.files.report import Report
from commonadk.project.loader import load_with_warnings
from commonadk.project.variables.secret_values import secrets_in
from commonadk.project.variables.variables import Variables
from commonadk_protocol.files import File

from .recording import KeptFile


class Cleaner:
    """Masks the secrets among runs' values and states, and puts names in place of this machine's folders."""

    def __init__(self, root: Path, runs: Iterable[RunState] = ()) -> None:
        self._root, self._secrets = root, secrets_of(runs)
        folders = (Path.home(), "~"), (root.parent, "<project>")
        self._places = {str(folder): name for folder, name in folders if folder.parts[2:]}  # `/app` may be any text
        longest_first = sorted(map(re.escape, self._places), key=len, reverse=True)
        self._place = re.compile(rf"(?<![\w/])({'|'.join(longest_first) or '(?!)'})(?![\w-])")
        self._ids: dict[str, str] = {}

    def __call__(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self(key): self(each) for key, each in value.items()}
        if isinstance(value, list):
            return [*map(self, value)]
        if not isinstance(value, str):
            return value
        for old, new in self._ids.items():
            value = value.replace(old, new)
        return self._place.sub(lambda found: self._places[found[1]], self._secrets.mask(value))

    def file(self, file: File) -> dict[str, KeptFile]:
        """By its id. Masking a text gives it another id, so pass the files before the texts with their links."""
        kept = KeptFile(name=file.name, media_type=file.media_type)
        try:
            kept.text = self._secrets.mask(self._of_variables.mask(file.data.decode()))
        except UnicodeDecodeError:
            kept.base64 = base64.encodebytes(file.data).decode()
            return {file.id: kept}
        if (new := File.restored(kept.text.encode(), file.name, file.media_type).id) != file.id:
            self._ids[file.id] = new
        return {new: kept}

    @cached_property
    def _of_variables(self) -> Secrets:
        """The journal keeps a file as it is."""
        (secrets := Secrets()).add(secrets_in(os.environ))
        with contextlib.suppress(CommonADKError):
            variables = Variables(load_with_warnings(self._root)[0], Report())
            for values in variables.effective(os.environ), *variables.of_repositories(os.environ).values():
                secrets.add(variables.secrets(values))
        return secrets
