PYTHON ?= python3
SEED ?= 1
ENV := .conda
SOLVER := $(ENV)/.solver
PIP_INSTALL := $(ENV)/bin/python -m pip install --quiet --root-user-action=ignore
# conda-forge's av lags, and its ijson lacks the C parser. OpenVINO is for the tests, which go without its telemetry.
FROM_PYPI := av ijson openvino
CHECKERS := 'mypy==2.5.*' 'ruff==0.17.*'
# Packages in ~/.local must not shadow the environment's.
export PYTHONNOUSERSITE := 1
# The packages arrive without valid bytecode, and each process would spend seconds compiling them.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test env

demo: env
	$(ENV)/bin/python tools/demo.py --seed $(SEED)

test: env
	$(ENV)/bin/ruff check .
	$(ENV)/bin/ruff format --check .
	$(ENV)/bin/mypy
	OMP_NUM_THREADS=1 $(ENV)/bin/pytest --numprocesses=2 --dist=worksteal

env: $(ENV)/.installed

$(ENV)/.created: environment.yml tools/create_env.py
	$(PYTHON) -m venv $(SOLVER)
	$(SOLVER)/bin/pip install --quiet --disable-pip-version-check "py-rattler>=0.22,<0.31" pyyaml
	$(SOLVER)/bin/python tools/create_env.py environment.yml $(ENV)
	$(PIP_INSTALL) --no-deps $(FROM_PYPI)
	$(PIP_INSTALL) $(CHECKERS)
	touch $@

# Only a GPU's environment has an nvcc. There it is an error if the CUDA kernels cannot be built.
$(ENV)/.installed: $(ENV)/.created setup.py pyproject.toml bin/daod $(wildcard csrc/*/*)
	DAOD_CUDA=$${DAOD_CUDA:-$$(test -x $(ENV)/bin/nvcc && echo 1)} $(PIP_INSTALL) --no-deps --no-build-isolation --editable .
	touch $@
