name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      # The default build of torch brings gigabytes of CUDA libraries.
      - name: Install the CPU build of torch
        run: |
          python3 -m venv .venv
          pipx run uv pip install --torch-backend cpu -r requirements.lock
      - run: .ci/run
      - run: |
          sudo apt-get update && sudo apt-get install --yes texlive-latex-recommended
          CHROMIUM=$(command -v google-chrome) make test-slow
        if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
