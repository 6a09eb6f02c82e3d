# Each target makes the virtual environment that it needs. Only Python 3.11 or later is required.
#   make demo                   from a CSV file to a model, predictions and a report
#   make test                   the tests; EXTRAS=gpu,dask adds those that need PyTorch or Dask
#   make test-oldest            the same with the oldest versions that pyproject.toml allows;
#                               PYTHON must be 3.11 or 3.12, for which those were built
#   make lint                   ruff and mypy

PYTHON ?= python3
EXTRAS ?=

comma := ,
DEMO := .venv-demo
TEST := .venv-test
OLDEST := .venv-oldest
OUT := demo-output
# The stamp names the extras, so that asking for others installs them.
TEST_READY := $(TEST)/installed-$(subst $(comma),-,$(EXTRAS))
# Idle threads must sleep, not spin, or each test process takes the other's core.
PYTEST = OMP_WAIT_POLICY=PASSIVE OPENBLAS_THREAD_TIMEOUT=4 $(1)/bin/python -m pytest -n 2

.PHONY: demo test test-oldest lint clean

demo: $(DEMO)/installed
	$(DEMO)/bin/python examples/demo_table.py $(OUT)
	$(DEMO)/bin/eigenfit fit $(OUT)/patients.csv --target progression \
		-o $(OUT)/model.eigenfit --report $(OUT)/report.html
	$(DEMO)/bin/eigenfit predict $(OUT)/model.eigenfit $(OUT)/new-patients.csv \
		--interval 0.9 --keep patient_id -o $(OUT)/predictions.csv
	@head -n 6 $(OUT)/predictions.csv
	$(DEMO)/bin/eigenfit evaluate $(OUT)/model.eigenfit $(OUT)/new-patients.csv
	@echo "Open $(OUT)/report.html in a browser."

test: $(TEST_READY)
	$(call PYTEST,$(TEST))

# pip cannot choose the lowest versions, so uv does. The test tools stay at their newest.
test-oldest:
	$(PYTHON) -m venv --clear $(OLDEST)
	$(OLDEST)/bin/python -m pip install --quiet uv
	$(OLDEST)/bin/uv pip install --quiet --python $(OLDEST) --resolution lowest-direct \
		--editable '.$(if $(EXTRAS),[$(EXTRAS)])'
	$(OLDEST)/bin/uv pip install --quiet --python $(OLDEST) --editable '.[dev]'
	$(call PYTEST,$(OLDEST))

lint: $(TEST_READY)
	$(TEST)/bin/ruff check
	$(TEST)/bin/ruff format --check
	$(TEST)/bin/mypy

clean:
	rm -rf $(DEMO) $(TEST) $(OLDEST) $(OUT)

$(DEMO)/installed: pyproject.toml
	$(PYTHON) -m venv $(DEMO)
	$(DEMO)/bin/python -m pip install --quiet --editable .
	@touch $@

$(TEST_READY): pyproject.toml
	$(PYTHON) -m venv $(TEST)
	$(TEST)/bin/python -m pip install --quiet --editable '.[dev$(if $(EXTRAS),$(comma)$(EXTRAS))]'
	@touch $@
