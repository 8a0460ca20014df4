"""Where variables come from, which are watched and which are secret."""

import pytest

import commonadk
from commonadk.conformance.kit.projects import write, write_project
from commonadk.project.files.report import Report
from commonadk.project.variables.variables import Variables


@pytest.fixture
def project(root):
    providers = {"own": {"base_url": "http://user:in-the-url@127.0.0.1/v1", "api_key_env": "OWN"}}
    return commonadk.load(write_project(root, {"a": {}}, providers=providers))


def test_references_see_the_shell_and_earlier_lines_of_both_files(project, root):
    write(root.parent / ".env", "BASE=outer\nWHO=outer\n")
    write(root / ".env", "WHO=inner\nURL=${BASE}/${SHELLS}\nRAW='a${BASE}'\nOR=${NONE:-else}\nMINE=file\n")
    assert Variables(project, Report()).effective({"SHELLS": "s", "MINE": "shell", "WHO": ""}) == {
        "BASE": "outer",
        "WHO": "inner",
        "URL": "outer/s",
        "RAW": "a${BASE}",
        "OR": "else",
        "MINE": "shell",
        "SHELLS": "s",
    }


def test_lines_that_cannot_be_variables_are_named(project, root):
    write(root / ".env", "A=1\n'B=C'=2\nD E\n")
    (root.parent / ".env").write_bytes(b"A=1\n" + "B=2\n".encode("utf-16-le"))
    report = Report()
    assert Variables(project, report).effective({}) == {"A": "1"}
    assert [warning.partition(": ")[0] for warning in report.warnings] == ["common/.env:2", "common/.env:3"]
    with pytest.raises(commonadk.ValidationError, match=r"\.env:2: holds a NUL character"):
        report.raise_errors()


def test_a_callers_variable_counts_unless_it_is_the_shells_own(project, root):
    write(root / "lib/db.py", "import os\nNAME = 'DB_URL'\nos.getenv('lower')")
    variables = Variables(project, Report())
    new = dict.fromkeys(
        [
            "DB_URL",
            "lower",
            "OWN",
            "GROQ_API_KEY",
            "PGHOST",
            "TERMINAL_ID",
            "MAKE_PAYMENTS",
            "SAME",
            "OLDPWD",
            "TMUX_PANE",
        ],
        "1",
    )
    assert list(variables.watched(new)) == ["DB_URL", "lower", "OWN", "GROQ_API_KEY"]
    assert variables.given({"SAME": "1"}, new).keys() - variables.watched(new).keys() == {
        "PGHOST",
        "TERMINAL_ID",
        "MAKE_PAYMENTS",
    }


def test_secrets(project):
    given = {"OWN": "own-4f9a", "SHOP_TOKEN": "t0ken-77", "DB": "postgres://me:pa55word@host/db", "COLOUR": "red-1"}
    given |= {"MAX_TOKENS": "10000000", "CACHE_KEY": "production", "SORT_KEY": "created_at", "KEY_FILE": "/etc/a.pem"}
    given |= {"LOCAL_DB": "postgres://postgres:postgres@host/db"}
    given |= {"SECRETARY": "jo@example.com", "A_KEY": "createdAt", "B_KEY": "production-eu-west", "KEYWORDS": "a, b"}
    given |= {"S3_KEY": "reports/2024/q1.csv", "KEY_DATE": "2024-01-15", "C_KEY": "catchphrase", "TOKENIZER": "a-1b2c"}
    keys = ["sk-live-plain", "super-secret-value", "ABCD-1234-EFGH", "aBcDeFgHiJ", "1234-5678-9012", "hunter2hunter2"]
    given |= {f"KEY_{n}": key for n, key in enumerate(keys)} | {"DB_PASSWORD": "Xkqvaplmwzetrbn"}
    given |= {"DSN": "host=db password=in-the-dsn"}
    masked = {
        *keys,
        "Xkqvaplmwzetrbn",
        "in-the-dsn",
        "own-4f9a",
        "t0ken-77",
        "pa55word",
        "in-the-url",
        "postgres:postgres@",
    }
    assert Variables(project, Report()).secrets(given) == masked


def test_what_a_run_must_go_on_with(project, root):
    write(root / "lib/db.py", "import os\nos.environ['PAYMENTS_API_BASE']")
    names = ["PAYMENTS_BASE_URL", "AWS_PROFILE", "TERMINAL_ID", "TENANT_KEY"]
    write(root / ".env", "".join(f"{name}=acme-eu-test\n" for name in [*names, "OPENAI_BASE_URL", "SHOP_TOKEN"]))
    variables = Variables(project, Report())
    assert variables.settings(variables.effective({}), ()).keys() == {*names, "PAYMENTS_API_BASE"}
