PYTHON ?= python3
USD ?= 2
BIN := .venv/bin
INSTALLED := .venv/.installed
READY := .venv/.ready
CODEX := .venv/codex/.ready
RUNNERS := .venv/node/.ready .venv/rust

.PHONY: demo test lint bench bench-integrity bench-replay live soak docs

demo: $(INSTALLED)  ## Run the example chore, which needs no key
	$(BIN)/loopcron run examples/digest
	@cat "$$(ls examples/digest/digests/*[0-9].md | tail -n 1)"

test: $(READY) $(CODEX) $(RUNNERS)
	$(BIN)/pytest -q -n 3 $(ARGS)

soak: $(READY)  ## The durability tests at their full counts
	LOOPCRON_FULL=1 $(BIN)/pytest -q -n 2 -rP -m durability $(ARGS)

bench: $(READY)
	$(BIN)/python benchmarks/run.py $(ARGS)

bench-integrity: $(READY) $(RUNNERS)  ## How many shortcuts the gate stops with no help from its judge
	$(BIN)/python benchmarks/integrity/bench.py $(ARGS)

bench-replay: $(READY) $(RUNNERS)  ## How many real bug fixes the gate holds up. Clones public projects
	$(BIN)/python benchmarks/integrity/replay.py $(ARGS)

live: $(READY) $(RUNNERS)  ## The real judge and worker, on your ANTHROPIC_API_KEY. Spends at most USD dollars
	$(BIN)/python benchmarks/integrity/live.py --usd $(USD) $(ARGS)

docs: $(READY)  ## Write the command reference and the loop file's schema
	$(BIN)/python docs/generate.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform darwin --cache-dir .mypy_cache/darwin
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

$(CODEX): | $(READY)  # without npm, the tests of Codex skip
	-npm install --silent --no-audit --no-fund --prefix $(@D) @openai/codex@0.177.4 && touch $@

.venv/node/.ready: | $(READY)  # without npm, the tests of these runners skip
	-npm install --silent --no-audit --no-fund --prefix $(@D) jest@30 vitest@3 vite@6 eslint@9 tape@5 && touch $@

.venv/rust: | $(READY)  # the toolchain itself, since rustup finds none from a test's own home folder
	-toolchain="$$(rustc --print sysroot)" && ln -sfn "$$toolchain" $@
