name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.10", "3.11", "3.12", "3.13"]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - name: Install PyTorch without CUDA, for the trainers' tests
        run: python -m venv .venv && .venv/bin/pip install --quiet torch --index-url https://download.pytorch.org/whl/cpu
      - run: .venv/bin/pip install --quiet -e '.[test-torch]'
      # Tests that need the corpus or a model server skip here. .ci/run runs them all.
      - run: scripts/test
        env:
          CHATPROOF_HUB: "1"
          CHATPROOF_BROWSER: google-chrome
      - name: The action accepts the example model
        uses: ./
        with:
          sources: examples/model
          lock: tests/fixtures/chatproof-1.lock.json

  vllm:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Make room for the wheel, which takes 10 GB
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: scripts/test-vllm
        env:
          PIP_NO_CACHE_DIR: "1"
