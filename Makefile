# Each target makes the virtual environment that it needs. Only Python 3.11 or later is required.
#   make demo                   from a CSV file to a model, predictions and a report
#   make test                   the tests; EXTRAS=gpu,dask,onnx adds those that need these extras
#   make test-oldest            the same with the oldest versions that pyproject.toml allows;
#                               PYTHON must be 3.11 or 3.12, for which those were built
#   make test-triton            interpret the GPU's fused loops, and compile them for real cards
#   make lint                   ruff and mypy
#   make docs                   the manual as a website, in site/; a broken link or anchor fails it

PYTHON ?= python3
EXTRAS ?=
# Further requirements for the tests' environment, and a uv to build it with in place of pip.
PINS :=
UV :=

comma := ,
DEMO := .venv-demo
TEST := .venv-test
OLDEST := .venv-oldest
OUT := demo-output
# The stamp names the extras, so that asking for others installs them.
TEST_READY := $(TEST)/installed-$(subst $(comma),-,$(EXTRAS))
# Each process takes a run of neighbouring tests, so that few fixtures are built in both.
PYTEST = $(1)/bin/python -m pytest -n 2 --dist worksteal

# Most of pip's time would go to compiling modules that are never imported. Python compiles the
# others on their first import, and must be free to keep them.
unexport PYTHONDONTWRITEBYTECODE

ifdef UV
CREATE := $(UV) venv --quiet --allow-existing --python $(PYTHON) $(TEST)
INSTALL := $(UV) pip install --quiet --python $(TEST)
else
CREATE := $(PYTHON) -m venv $(TEST)
INSTALL := $(TEST)/bin/python -m pip install --quiet --no-compile
endif

.PHONY: demo test test-oldest test-triton lint docs clean

demo: $(DEMO)/installed
	$(DEMO)/bin/python examples/demo_table.py $(OUT)
	$(DEMO)/bin/eigenfit fit $(OUT)/flats.csv --target rent \
		-o $(OUT)/model.eigenfit --report $(OUT)/report.html
	$(DEMO)/bin/eigenfit predict $(OUT)/model.eigenfit $(OUT)/new-flats.csv \
		--interval 0.9 --reasons 1 --keep flat_id,rent -o $(OUT)/predictions.csv
	@head -n 6 $(OUT)/predictions.csv
	$(DEMO)/bin/eigenfit evaluate $(OUT)/model.eigenfit $(OUT)/new-flats.csv
	$(DEMO)/bin/eigenfit compress $(OUT)/model.eigenfit $(OUT)/new-flats.csv -o $(OUT)/small.eigenfit
	@echo "Open $(OUT)/report.html in a browser."

test: $(TEST_READY) $(TEST)/compiled
	$(call PYTEST,$(TEST))

# It needs Linux, but no card.
test-triton: $(TEST_READY)
	$(INSTALL) --editable '.[gpu]' triton $(PINS)
	$(TEST)/bin/python -m pytest tests/backends/test_triton.py

# pip cannot choose the lowest versions, so uv does. The test tools stay at their newest.
test-oldest:
	$(PYTHON) -m venv --clear $(OLDEST)
	$(OLDEST)/bin/python -m pip install --quiet uv
	$(OLDEST)/bin/uv pip install --quiet --python $(OLDEST) --resolution lowest-direct \
		--editable '.$(if $(EXTRAS),[$(EXTRAS)])'
	$(OLDEST)/bin/uv pip install --quiet --python $(OLDEST) --editable '.[dev]'
	$(OLDEST)/bin/python tests/compile_loops.py
	$(call PYTEST,$(OLDEST))

lint: $(TEST_READY)
	$(TEST)/bin/ruff check
	$(TEST)/bin/ruff format --check
	$(TEST)/bin/mypy

docs: $(TEST_READY)
	test -x $(TEST)/bin/mkdocs || $(INSTALL) --editable '.[docs]'
	$(TEST)/bin/mkdocs build

clean:
	rm -rf $(DEMO) $(TEST) $(OLDEST) .venv-uv $(OUT) site

$(DEMO)/installed: pyproject.toml
	$(PYTHON) -m venv $(DEMO)
	$(DEMO)/bin/python -m pip install --quiet --no-compile --editable .
	@touch $@

$(TEST_READY): pyproject.toml
	$(CREATE)
	$(INSTALL) --editable '.[dev$(if $(EXTRAS),$(comma)$(EXTRAS))]' $(PINS)
	@touch $@

$(TEST)/compiled: $(TEST_READY) $(wildcard src/eigenfit/_backends/*.py)
	$(TEST)/bin/python tests/compile_loops.py
	@touch $@
