PYTHON ?= python3
BIN := .venv/bin
EXAMPLE := examples/support-desk
RUNTIMES := $(notdir $(patsubst %/,%,$(wildcard envs/*/)))

# Many images set it. Each command, and each of pytest's processes, would then compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo environments programs test test-slow lint bench chaos live recordings capabilities locks reference

demo: .venv/installed
	$(BIN)/commonadk run $(EXAMPLE) "The kettle in order A123 leaks. Can I get a refund?" \
		--scripted $(EXAMPLE)/script.yaml --stream

environments: .venv/dev-installed
	echo $(filter-out mcp python,$(RUNTIMES)) | UV_COMPILE_BYTECODE=0 xargs -P 2 -n 1 $(BIN)/commonadk env sync examples/research-crew --target
	echo tests/coordinator/toolbox/with-mcp tests/workers/existing/with-python examples/three-teams | UV_COMPILE_BYTECODE=0 xargs -n 1 $(BIN)/commonadk env sync

# Only root can install them. Without them, the tests that need them fail and say so.
programs:
	@{ command -v ip && command -v bwrap && { command -v initdb || ls /usr/lib/postgresql/*/bin/initdb; } && { command -v chromium || command -v chromium-browser || command -v google-chrome; }; } > /dev/null 2>&1 || \
		[ "$$(id -u)" != 0 ] || \
		{ apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends bubblewrap chromium iproute2 postgresql; }

test: environments programs
	$(BIN)/pytest -n 4 --dist loadgroup -m "not slow" $(PYTEST_ARGS)

test-slow: environments programs
	$(BIN)/pytest -n 4 --dist loadgroup -m slow $(PYTEST_ARGS)

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: environments programs
	PYTHONPATH=tests $(BIN)/python -m benchmarks $(BENCH_ARGS)

chaos: environments programs
	PYTHONPATH=tests $(BIN)/python -m chaos $(CHAOS_ARGS)

# Against any OpenAI-compatible server. Make passes LIVE_URL, LIVE_MODEL and LIVE_KEY on.
live: environments
	@test -n "$$LIVE_URL" -a -n "$$LIVE_MODEL" || { echo "set LIVE_URL and LIVE_MODEL; see docs/contributing.md"; exit 2; }
	$(BIN)/pytest tests/live/live_checks.py --verbose --durations=0 $(PYTEST_ARGS)

recordings: environments
	PYTHONPATH=tests $(BIN)/python -m recordings $(RECORDINGS_ARGS)

capabilities: environments
	PYTHONPATH=tests $(BIN)/python -m support.capabilities

# Moves every lock to the newest releases that resolve.
locks: .venv/installed
	for runtime in $(RUNTIMES); do \
		$(BIN)/uv pip compile --quiet --upgrade --universal --python-version 3.11 --no-header --no-annotate \
			envs/worker.in envs/$$runtime/requirements.in -o envs/$$runtime/lock.txt || exit 1; \
	done

reference: .venv/dev-installed
	PYTHONPATH=tests $(BIN)/python -m support.reference

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("CommonADK needs Python 3.11 or newer; try: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[serve,otel]'
	@touch $@

.venv/dev-installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[dev,serve,otel,postgres,ray]'
	@touch $@ .venv/installed
