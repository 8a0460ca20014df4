"""`commonadk dockerfile`. No image is built here."""

import json
import os
import subprocess

from pathspec import GitIgnoreSpec

from commonadk.conformance.kit.projects import write, write_project
from support.commands import commonadk


def test_the_recipe_holds_the_project_and_its_repositories_and_no_secret(tmp_path):
    agent = {"runtime": "python", "entrypoint": "app:answer", "requires": {"project": "../../../my app"}}
    root = write_project(tmp_path / "crew/common", {"a": agent})
    kept = ["my app/app.py", "my app/requirements.txt", "my app/.python-version", "crew/common/config.yaml"]
    left_out = ["my app/.env", "my app/prod.env", "my app/tls.key", "my app/dump [1].sql", "my app/env/pyvenv.cfg"]
    for name in *kept[:2], *left_out:
        write(tmp_path / name, "def answer(prompt): return prompt" * name.endswith(".py"))
    write(tmp_path / "my app/.gitignore", "*.sql")

    said = commonadk("dockerfile", root)
    assert (f"In {tmp_path}, this builds it" in said.stdout, "without `commonadk env lock`" in said.stderr) == (
        True,
        True,
    )
    lines = (tmp_path / "Dockerfile").read_text().splitlines()
    assert [json.loads(line.split(" ", 2)[2])[0] for line in lines if line.startswith("COPY --chown")] == [
        "crew/common",
        "my app",
    ]
    assert lines.index("USER 10001") < lines.index("RUN UV_NO_CACHE=1 commonadk env sync ./crew/common")
    ignored = GitIgnoreSpec.from_lines((tmp_path / "Dockerfile.dockerignore").read_text().splitlines())
    assert [*filter(ignored.match_file, [*kept, *left_out])] == left_out

    command = json.loads(lines[-1].removeprefix("CMD "))
    refused = subprocess.run(command, cwd=tmp_path, env=os.environ, capture_output=True, text=True)
    assert (bool(refused.returncode), "COMMONADK_TOKEN: set it" in refused.stderr) == (True, True)
    assert "--force replaces it" in commonadk("dockerfile", root, status=1).stderr
