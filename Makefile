PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
RECIPE ?= randaugment
SECONDS_EACH ?= 120
PEERS := .venv-peers .venv-peers-mindspore .venv-peers-tensorflow

.PHONY: demo test lint chaos fuzz bench peers targets check-image reference clean

demo: $(VENV)/.service
	$(BIN)/feedline demo $(if $(DATA),"$(DATA)")

test: $(VENV)/.dev
	$(BIN)/pytest

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

chaos: $(VENV)/.dev
	$(BIN)/python benchmarks/chaos.py

fuzz: $(VENV)/.dev
	$(BIN)/python -m pip install --quiet --group fuzz
	$(BIN)/python fuzz/run.py --seconds $(SECONDS_EACH)

bench: $(VENV)/.service .venv-peers/.installed
	$(BIN)/python benchmarks/peers.py --peers-python .venv-peers/bin/python $(RECIPE) "$(DATA)"

peers: $(PEERS:=/.installed)

targets: $(VENV)/.dev peers
	$(BIN)/python benchmarks/targets.py "$(DATA)" $(FLAGS)

check-image:
	docker/check-image

reference: $(VENV)/.dev
	$(BIN)/python -m pip install --quiet --group reference

clean:
	rm -rf $(VENV) $(PEERS) build feedline-demo

$(VENV)/.service: pyproject.toml setup.py $(wildcard service/feedline_service/media/images/*.[ch])
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --editable ".[service]"
	touch $@

$(VENV)/.dev: $(VENV)/.service
	$(BIN)/python -m pip install --quiet --editable ".[all]" --group dev
	touch $@

# The peers live apart, so that they and Feedline cannot change each other's libraries.
.venv-%/.installed: benchmarks/%.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $<
	touch $@
