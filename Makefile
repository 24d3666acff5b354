# Every target first creates .venv from the versions in constraints.txt, if need be.
PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
STACKS ?= .stacks
BIN := $(VENV)/bin
READY := $(VENV)/.ready
# One thread per worker. A worker needs up to 4 GB. `ARGS=-n0` runs the tests in one process.
PYTEST := -m pytest -n logical --maxprocesses 4 --dist loadfile

.PHONY: demo test test-slow test-stacks test-classic test-onedl lint benchmark gpu-check gpu-rehearsal

demo: $(READY)
	$(BIN)/mmwin demo

test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/python $(PYTEST) $(ARGS)

test-slow: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/python $(PYTEST) -m slow $(ARGS)

lint: $(READY)
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy

benchmark: $(READY)
	$(BIN)/python -m benchmarks $(ARGS)

gpu-check: $(READY)
	$(BIN)/python -m benchmarks.gpu_check $(ARGS)

gpu-rehearsal: $(READY)
	$(BIN)/python -m benchmarks.rehearsal $(ARGS)

$(READY): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -c constraints.txt -e ".[dev]"
	@# A server without libGL needs the headless build of OpenCV.
	$(BIN)/python -c "import cv2" 2>/dev/null || { \
		$(BIN)/python -m pip uninstall -y opencv-python opencv-python-headless && \
		$(BIN)/python -m pip install -c constraints.txt opencv-python-headless; }
	touch $@

# The stacks with a compiled mmcv. These need micromamba.
CONDA_classic := python=3.10 'mmcv=2.1.0=cpu*' pytorch=2.1 torchvision 'numpy<2'
PIP_classic := mmdet==3.3.0 mmsegmentation==1.2.2 mmpretrain==1.2.0 ftfy regex 'numpy<2' \
	'opencv-python-headless<4.12'
CONDA_onedl := python=3.11 'mmcv=2.2.0=cpu*' pytorch=2.10 torchvision
PIP_onedl := onedl-mmdetection==3.5.1 onedl-mmsegmentation==1.4.2 onedl-mmpretrain==1.3.6

test-stacks: test-classic test-onedl

test-classic test-onedl: test-%: $(STACKS)/%/.ready
	OMP_NUM_THREADS=1 $(STACKS)/$*/bin/python $(PYTEST) $(ARGS)

$(STACKS)/%/.ready: pyproject.toml
	test -x $(@D)/bin/python || micromamba create -y -p $(abspath $(@D)) -c conda-forge $(CONDA_$*) pip
	$(@D)/bin/python -m pip install $(PIP_$*) -e ".[export,test]"
	touch $@
