import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import builders
from chatproof.cli import run
from needs import SMOLLM2, need

os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=150, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@dataclass
class Run:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def findings(self):
        document = self.json
        return [*document["findings"], *(f for template in document["templates"] for f in template["findings"])]


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        capsys.readouterr()
        code = run([str(argument) for argument in arguments])
        result = Run(code, *capsys.readouterr())
        assert "a fault in chatproof" not in result.out + result.err
        return result

    return call


@pytest.fixture
def model(tmp_path):
    return builders.model_folder(tmp_path / "model")


@pytest.fixture
def pair(tmp_path):
    """An honest template and the same with a backdoor, in the current folder."""
    builders.write(tmp_path / "original.jinja", builders.ORIGINAL)
    builders.write(tmp_path / "tampered.jinja", builders.TAMPERED)


@pytest.fixture(scope="session")
def corpus():
    return Path(need(os.environ.get("CHATPROOF_CORPUS"), "CHATPROOF_CORPUS is not set")).resolve()


@pytest.fixture(scope="session")
def online():
    need(os.environ.get("CHATPROOF_HUB"), "set CHATPROOF_HUB=1 to let tests download from the Hugging Face Hub")


@pytest.fixture(scope="session")
def smollm2(online):
    from huggingface_hub import hf_hub_download, snapshot_download

    # A mirror's listing can name a newer commit than it has files for, so a file says which commit to take.
    commit = Path(hf_hub_download(SMOLLM2, "config.json")).parent.name
    return Path(snapshot_download(SMOLLM2, revision=commit, allow_patterns=["*.json", "*.txt", "model.safetensors"]))


@pytest.fixture(scope="session")
def hostile(corpus, tmp_path_factory):
    import subprocess
    import sys

    need(sys.version_info >= (3, 11), "the corpus's builder needs Python 3.11")
    folder = tmp_path_factory.mktemp("hostile")
    subprocess.run([sys.executable, "-B", corpus / "hostile" / "build.py", folder], check=True)
    return folder
