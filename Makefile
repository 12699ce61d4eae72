# Every target sets up what it needs, given Python 3.11 or newer.
PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test test-fast lint gpu-check

install: $(INSTALLED)

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv==0.14.0

$(INSTALLED): pyproject.toml uv.lock | $(UV)
	$(UV) sync --locked --inexact
	touch $@

# The whole path on rendered data, on this machine, whichever cluster and MLflow server the shell points at.
demo: export RAY_ADDRESS := local
demo: export MLFLOW_TRACKING_URI := sqlite:///demo/mlflow.db
demo: $(INSTALLED)
	rm -rf demo
	$(BIN)/east synth --count 32 -o demo/train
	$(BIN)/east synth --count 8 --seed 1 -o demo/val
	$(BIN)/east train finetune --data demo/train --set steps=20 --set batch_size=8 --set crop_size=256 -o demo/run
	$(BIN)/east evaluate demo/val --model demo/run/model
	$(BIN)/east batch examples --model demo/run/model -o demo/words
	$(BIN)/east detect examples --model demo/run/model --draw demo/drawings -o demo/words.jsonl
	@echo
	@echo "Words, as Parquet:   demo/words"
	@echo "Drawings with boxes: demo/drawings"
	@echo "Fine-tuned model:    demo/run/model"
	@echo "MLflow runs:         $(BIN)/mlflow ui --backend-store-uri $(MLFLOW_TRACKING_URI)"

test: $(INSTALLED)
	$(BIN)/pytest $(TESTS)

test-fast: $(INSTALLED)
	$(BIN)/pytest -m "not slow" --numprocesses auto --dist loadfile $(TESTS)

# Needs a CUDA device, and ICDAR 2015's test set as docs/benchmarks.md describes.
gpu-check: $(INSTALLED)
	$(BIN)/python -c "from east_core.devices import require_gpu; require_gpu()"
	$(BIN)/pytest -m gpu
	$(BIN)/python -m benchmarks gpu gpu_training

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
