# Written for make 3.81, which macOS ships. A clone and a study from `paperkit new` have this same file.
CLONE := $(wildcard paperkit/cli.py)

ifeq ($(CLONE),)
# A study uses the Python that made it, while that is still there.
PYTHON ?= $(shell made=$$(cat data/python.txt 2>/dev/null); test -x "$$made" && echo "$$made" || echo python3)
PY := $(PYTHON)
READY := installed
else
# A clone uses an active conda environment made from environment.yml as it is. Otherwise .venv is built on first use.
PYTHON ?= python3
ifneq ($(and $(CONDA_PREFIX),$(shell test -x "$$CONDA_PREFIX/bin/paperkit" && echo yes)),)
BIN := $(CONDA_PREFIX)/bin
READY :=
else
BIN := .venv/bin
READY := .venv/installed
endif
PY := $(BIN)/python
endif

# Settings reach the recipes through the environment, so that spaces and quotes in a path survive.
export PK_DATA := $(value DATA)
export PK_PROFILE := $(value PROFILE)
export PK_ONLY := $(value ONLY)
export PK_GPUS := $(value GPUS)
export PK_ATTRIBUTES := $(value ATTRIBUTES)
export PK_SPEND := $(value SPEND)
export PK_CHURN := $(value CHURN)
export PK_OBSERVE := $(value OBSERVE)
export PK_ACTIVE := $(value ACTIVE)
# Column names count only on the command line, because TIME often holds a format for time(1).
column = $(if $(filter command,$(origin $1)),$(value $1))
export PK_PLAYER := $(call column,PLAYER)
export PK_TIME := $(call column,TIME)
export PK_EVENT := $(call column,EVENT)

.PHONY: help inspect estimate reproduce beyond players lab clean installed test test-slow test-faults test-install test-lab bench gpu-check publish

help:
	@echo "make reproduce     every table and figure of both papers, and verdicts on their claims, into figures/"
	@echo "    DATA=path          a file, folder, glob or .toml; herocoli, dodge-the-mud or powerwash (default: simulated)"
	@echo "    PROFILE=name       smoke (a quick check), laptop (default), gpu (the papers' sizes), paper, or your own .toml"
	@echo "    ONLY=04            one notebook"
	@echo "    GPUS=4             share the runs among that many of this machine's GPUs"
	@echo "    PLAYER= TIME= EVENT=   column names, where they are not detected"
	@echo "make players       a report on the players of DATA: retention, segments and churn, with tables by player"
	@echo "    CHURN=7d           the absence that counts as leaving (default: chosen from the log)"
	@echo "    OBSERVE=5d         predict it from each player's first days"
	@echo "    ACTIVE=14d         it is about players who were seen within this time (default: twice CHURN), or all"
	@echo "    ATTRIBUTES=file    a row a player, with columns such as country, to break the results down by"
	@echo "    SPEND=field        the field with what an event paid (default: what make inspect shows), or none"
	@echo "make beyond        pretraining, order noise, explanations, later tasks, your own model and longer runs, with the settings of make reproduce"
	@echo "make estimate      how long make reproduce would take here, with its settings, from a few timed steps"
	@echo "make inspect       what is read from DATA, and why"
	@echo "make lab           the notebooks in JupyterLab, on DATA at PROFILE"
	@echo "make clean         delete caches and finished runs; downloads and figures stay"
ifneq ($(CLONE),)
	@echo ""
	@echo "make test          lint, types, unit tests, and every notebook at the smoke profile"
	@echo "make test-slow     kills, torchrun, odd logs through every notebook, the claims' controls, tiny benchmarks, Chromium and pdfLaTeX; ONLY= picks"
	@echo "make test-faults   kill paperkit fit and make reproduce at 20 moments each, and compare the reruns"
	@echo "make test-install  install the last commit in each documented way, and use it; ONLY= picks ways"
	@echo "make test-lab      drive JupyterLab in Chromium, and run each notebook alone and its cells again"
	@echo "make bench         time us against the plain implementations, into figures/bench; ONLY= picks cases"
	@echo "    ONLY=tasks         score PlayerModel on the four reference tasks"
	@echo "    ONLY=sparse        the same from times and event types alone; ONLY=segments against known groups"
	@echo "    ONLY=daily         paperkit daily: one more day against the first scoring"
	@echo "    ONLY=scale         time and memory for up to a million players"
	@echo "make gpu-check     CUDA graphs against eager steps, resuming, and step times beside the stock models, into figures/bench"
	@echo "make publish       copy finished runs and benchmarks into figures/published, the notebooks and the docs"
endif

inspect: $(READY)
	@"$(PY)" -m paperkit inspect --player="$$PK_PLAYER" --time="$$PK_TIME" --event="$$PK_EVENT" \
		-- "$${PK_DATA:-simulated}"

players: MORE = --churn="$$PK_CHURN" --observe="$$PK_OBSERVE" --active="$$PK_ACTIVE" \
	--attributes="$$PK_ATTRIBUTES" --spend="$$PK_SPEND"
reproduce beyond: MORE =
reproduce beyond players: $(READY)
	@"$(PY)" -m paperkit $@ --data="$$PK_DATA" --profile="$$PK_PROFILE" --only="$$PK_ONLY" --gpus="$$PK_GPUS" \
		--player="$$PK_PLAYER" --time="$$PK_TIME" --event="$$PK_EVENT" $(MORE)

estimate: $(READY)
	@"$(PY)" -m paperkit estimate --data="$$PK_DATA" --profile="$$PK_PROFILE" --gpus="$$PK_GPUS" \
		--player="$$PK_PLAYER" --time="$$PK_TIME" --event="$$PK_EVENT"

# The kernel must be this environment's, whatever the user has installed under the same name.
lab: $(READY)
	@"$(PY)" -c 'import jupyterlab' 2>/dev/null || \
		{ echo 'JupyterLab is not installed. Run: "$(PY)" -m pip install jupyterlab' >&2; exit 2; }
	@PATH="$$("$(PY)" -c 'import sysconfig; print(sysconfig.get_path("scripts"))'):$$PATH" JUPYTER_PREFER_ENV_PATH=1 \
		PAPERKIT_DATA="$${PK_DATA:-simulated}" PAPERKIT_PROFILE="$${PK_PROFILE:-laptop}" \
		"$(PY)" -m jupyterlab --ip=127.0.0.1 --LabApp.default_url=/lab/tree/notebooks/01_events.ipynb

clean: $(READY)
	@"$(PY)" -m paperkit clean

ifeq ($(CLONE),)

installed:
	@"$(PY)" -c 'import paperkit.cli' 2>/dev/null || \
		{ echo '$(PY) has no paperkit. Name the Python that has, as in: make PYTHON=venv/bin/python' >&2; exit 2; }

else

test: $(READY)
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"
	"$(PY)" -m pytest -n auto --maxprocesses=4 -m "not slow"

test-slow: $(READY)
	"$(PY)" -m pip install --quiet -e ".[browser]"
	"$(PY)" -m pytest -n auto --maxprocesses=4 -m slow -k "$$PK_ONLY"

test-faults: $(READY)
	PAPERKIT_KILLS=20 "$(PY)" -m pytest tests/test_faults.py -m slow -k killed_command

test-install: $(READY)
	"$(PY)" -m pytest -v --durations=0 tests/outside/test_install.py -k "$$PK_ONLY"

test-lab: $(READY)
	"$(PY)" -m pip install --quiet -e ".[browser]"
	"$(PY)" -m pytest tests/outside/test_lab.py tests/outside/test_stepping.py -k "$$PK_ONLY"

bench: $(READY)
	@"$(PY)" -m tests.benchmarks "$$PK_ONLY"

gpu-check: $(READY)
	@"$(PY)" -m tests.benchmarks.gpu_check

publish: $(READY)
	@"$(PY)" -m paperkit publish --data="$$PK_DATA"

.venv/installed: requirements.lock pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("paperkit needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12")'
	@echo "Building .venv, which takes a few minutes and happens once."
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet -r requirements.lock
	.venv/bin/python -m pip install --quiet --no-deps -e .
	@touch $@

endif
