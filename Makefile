PYTHON ?= python3
UV := .tools/uv/bin/uv
BIN := $(CURDIR)/.venv/bin
MODEL := HuggingFaceTB/SmolLM2-135M-Instruct
FRAMEWORKS := .tools/frameworks/ready .tools/crewai/ready
export UV_COMPILE_BYTECODE := 1

.PHONY: demo test test-all test-lowest test-frameworks docs benchmark lint types setup

# The dashboard runs until Ctrl-C, so it opens only at a terminal.
demo: setup
	$(BIN)/checkrein demo $$([ -t 0 ] && [ -t 1 ] || echo --no-dashboard)

test: lint
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow"

test-all: lint docs .tools/model/ready .tools/embedder/ready .tools/senders/ready .tools/node/ready .tools/openid/ready .tools/promptfoo/ready .tools/sdk/ready $(FRAMEWORKS)
	$(BIN)/pytest -n 2 --dist worksteal

# The quick tests on the floors. Then the tests of the extras that the quick tests do not reach, on their floors.
test-lowest: .tools/lowest/ready .tools/lowest-extras/ready .tools/embedder/ready
	.tools/lowest/bin/pytest -p support.lowest -n 2 --dist worksteal -m "not slow"
	.tools/lowest-extras/bin/pytest -n 2 --dist worksteal \
		tests/harness/tools/test_mcp.py tests/harness/context/test_embeddings.py tests/tracing/clickhouse \
		tests/server/test_mcp_api.py
	.tools/lowest-extras/bin/pytest tests/harness/models/test_clouds.py -k "signed or credentials"

# Installs the project beside the current release of each framework, or of those in ONLY.
test-frameworks: setup
	UV_COMPILE_BYTECODE=0 PYTHONPATH=tests $(BIN)/python tests/dependencies/beside_frameworks.py $(UV) $(ONLY)

# Builds the manual into site/. A broken link or anchor fails the build.
docs: setup
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

benchmark: setup .tools/peers/ready
	$(BIN)/python benchmarks/everything.py

lint: setup types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports

# mypy cannot follow an editable install's mapping of packages, so it reads them through links.
types: setup
	@mkdir -p .tools/types/checkrein
	@for marker in */py.typed; do ln -sfn "$(CURDIR)/$${marker%/*}" .tools/types/checkrein/; done
	cd .tools/types && $(BIN)/mypy --config-file "$(CURDIR)/pyproject.toml"

setup: $(UV)
	$(UV) sync --locked --quiet --python "$$($(PYTHON) -c 'import sys; print(sys.executable)')"
	@$(BIN)/python -m compileall -q $(dir $(wildcard */py.typed))

$(UV):
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/pip install --quiet "uv>=0.13,<0.14"

# A small chat model behind an OpenAI-compatible server, in an environment of its own.
.tools/model/ready: | $(UV)
	$(PYTHON) -m venv .tools/model
	.tools/model/bin/pip install --quiet torch==2.13.0
	$(UV) pip install --quiet --python .tools/model/bin/python "transformers[serving]==5.27.1" requests pillow
	HF_HUB_DISABLE_TELEMETRY=1 .tools/model/bin/hf download $(MODEL) --quiet \
		--include "*.json" --include "*.safetensors" --include "*.txt"
	touch $@

.tools/embedder/ready: | setup
	HF_HUB_DISABLE_TELEMETRY=1 $(BIN)/hf download Xenova/all-MiniLM-L6-v2 onnx/model.onnx tokenizer.json --quiet
	mkdir -p $(@D) && touch $@

# The SDKs and instrumentations whose spans tests/senders prices. They need other OpenTelemetry versions than the project.
.tools/senders/ready: tests/senders/requirements.txt | $(UV)
	$(PYTHON) -m venv --without-pip $(@D)
	$(UV) pip sync --quiet --python $(@D)/bin/python $<
	touch $@

# Agent frameworks, beside the project's dependencies. Tests add the checkout (tests/support/frameworks.py).
$(FRAMEWORKS): .tools/%/ready: tests/frameworks/%.txt | $(UV)
	$(PYTHON) -m venv --without-pip $(@D)
	UV_COMPILE_BYTECODE=0 $(UV) pip sync --quiet --python $(@D)/bin/python $<
	touch $@

# Every floor as a pin. Without --no-deps, the resolver would quietly pass over a floor that cannot be installed.
.tools/floors.txt: pyproject.toml | $(UV)
	$(UV) pip compile $< --quiet --all-extras --no-deps --resolution lowest --python-version 3.11 > $@.new
	mv $@.new $@

# mcp needs a newer pydantic than the floor, and the tests' own agents need a newer botocore.
.tools/lowest/ready: .tools/floors.txt tests/dependencies/lowest.in
	$(UV) venv --quiet --clear --python 3.11 $(@D)
	grep -Ev '^(botocore|mcp)==' $< | $(UV) pip install --quiet --python $(@D) -r - -r tests/dependencies/lowest.in -e .
	touch $@

.tools/lowest-extras/ready: .tools/floors.txt tests/dependencies/lowest.in
	$(UV) venv --quiet --clear --python 3.11 $(@D)
	grep -E '^(botocore|clickhouse-connect|huggingface-hub|mcp|onnxruntime|sqlglot|tokenizers)==' $< \
		| $(UV) pip install --quiet --python $(@D) -r - -r tests/dependencies/lowest.in -e .
	touch $@

# checkrein-sdk with only its own dependencies. Tests install the checkout's current code in a copy.
.tools/sdk/ready: sdk/pyproject.toml | $(UV)
	$(PYTHON) -m venv --clear --without-pip $(@D)
	$(UV) pip install --quiet --python $(@D)/bin/python ./sdk
	touch $@

.tools/node/ready: tests/senders/package.json tests/senders/package-lock.json
	mkdir -p $(@D) && cp $^ $(@D)
	npm ci --prefix $(@D) --ignore-scripts --no-audit --no-fund --loglevel=error
	touch $@

# The OpenID provider at which tests/sign_in signs in.
.tools/openid/ready: tests/sign_in/package.json tests/sign_in/package-lock.json
	mkdir -p $(@D) && cp $^ $(@D)
	npm ci --prefix $(@D) --ignore-scripts --no-audit --no-fund --loglevel=error
	touch $@

# promptfoo without its optional packages, which are large. It needs one of them: its database's native library.
.tools/promptfoo/ready: tests/promptfoo/package.json tests/promptfoo/package-lock.json
	mkdir -p $(@D) && cp $^ $(@D)
	npm ci --prefix $(@D) --omit=optional --ignore-scripts --no-audit --no-fund --loglevel=error
	npm install --prefix $(@D)/native libsql@0.5.29 --no-save --ignore-scripts --no-audit --no-fund --loglevel=error
	touch $@

# The tools that the benchmarks compare with, each in an environment of its own.
.tools/peers/ready: | $(UV)
	$(PYTHON) -m venv --without-pip .tools/peers/phoenix .tools/peers/mlflow
	$(UV) pip install --quiet --python .tools/peers/phoenix/bin/python \
		arize-phoenix==20.26.1 "opentelemetry-sdk<1.45" "opentelemetry-instrumentation>=0.60b0"
	$(UV) pip install --quiet --python .tools/peers/mlflow/bin/python mlflow==3.18.2
	touch $@
