"""The command as a process: start-up, pipes, locales, signals, and the layout of the code behind it."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from builders import ROOT, TAMPERED, gguf_file, write
from chatproof.cli import cli as group
from chatproof.support import limits
from processes import CHATPROOF


def test_every_command_and_flag_has_help(cli):
    for name, command in group.commands.items():
        assert command.help and all(p.help for p in command.params if p.param_type_name == "option"), name
        assert "--json" in cli(name, "--help").out


def test_a_usage_error_is_exit_2_in_the_format_asked_for(cli):
    assert cli().code == 2 and "Commands:" in cli().err
    result = cli("scan", "--frobnicate", "--json")
    assert (result.code, result.json["status"]) == (2, "error")


@pytest.mark.parametrize(("command", "allowed"), [("check", set()), ("scan", {"jinja2"})])
def test_start_up_imports_stay_light(cli, tmp_path, command, allowed):
    cli("lock", gguf_file(tmp_path / "m.gguf"), "--reviewed")
    log = subprocess.run(
        [sys.executable, "-X", "importtime", *CHATPROOF[1:], command, "m.gguf"],
        capture_output=True,
        text=True,
        check=True,
    )
    heavy = {"jinja2", "tokenizers", "huggingface_hub", "aiohttp", "pyarrow", "numpy", "transformers", "ssl"}
    assert heavy.intersection(re.findall(r"\| +(\w+)$", log.stderr, re.MULTILINE)) == allowed


@pytest.mark.parametrize(
    ("module", "arguments", "extra"),
    [("aiohttp", ["serve", "m", "--upstream", "u"], "serve"), ("pyarrow", ["audit", "d", "--model", "m"], "data")],
)
def test_a_missing_extra_says_what_to_install(module, arguments, extra):
    code = f"import sys; sys.modules[{module!r}] = None; from chatproof.cli import main; main()"
    run = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert run.returncode == 2 and f'pip install ".[{extra}]"' in run.stderr


def test_an_ascii_locale_and_a_closed_pipe(tmp_path):
    source = write(tmp_path / "a b 名.jinja", TAMPERED.replace("Say yes.", "是的。"))
    environment = {**os.environ, "LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    for encoding, shown in (("", "是".encode()), ("latin-1", b"\\u662f")):
        run = subprocess.run(
            [*CHATPROOF, "scan", source], capture_output=True, env={**environment, "PYTHONIOENCODING": encoding}
        )
        assert (run.returncode, run.stderr) == (1, b"") and shown in run.stdout
    read, closed = os.pipe()
    os.close(read)
    run = subprocess.run([*CHATPROOF, "scan", source], stdout=closed, stderr=subprocess.PIPE)
    assert (run.returncode, run.stderr) == (1, b"")


@pytest.mark.parametrize("no_colour", ["", "1"])
def test_colour_on_a_terminal_only(no_colour):
    terminal, device = os.openpty()
    subprocess.run(
        [*CHATPROOF, "scan", ROOT / "examples/tampered.jinja"], stdout=device, env={**os.environ, "NO_COLOR": no_colour}
    )
    assert (b"\x1b[" in os.read(terminal, 200)) == (not no_colour)


def test_ctrl_c_leaves_no_traceback_and_no_file(tmp_path):
    data = write(tmp_path / "in.jsonl", (ROOT / "examples/chats.jsonl").read_bytes() * 100_000)
    command = [*CHATPROOF, "prepare", data, "--model", ROOT / "examples/model", "-o", tmp_path / "out.parquet"]
    with subprocess.Popen(
        command,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert b"rows" in process.stderr.readline()
        os.killpg(process.pid, signal.SIGINT)
        assert b"Traceback" not in process.stderr.read() and process.wait() == 130
    assert os.listdir(tmp_path) == ["in.jsonl"]


@pytest.mark.parametrize(("words", "expected"), [("chatproof pro", "probe"), ("chatproof scan --fail-on h", "high")])
def test_shell_completion(words, expected):
    variables = {"_CHATPROOF_COMPLETE": "bash_complete", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
    assert subprocess.check_output(CHATPROOF, env={**os.environ, **variables}, text=True) == f"plain,{expected}\n"


@pytest.mark.parametrize(
    ("name", "content", "limit"),
    [("t.jinja", "a", limits.TEMPLATE_BYTES), ("c.json", '{"chat_template": "a"}', limits.CONFIG_BYTES)],
)
def test_a_size_limit_from_both_sides(cli, name, content, limit):
    assert cli("extract", write(Path(name), content.ljust(limit)), "-o", "out").code == 0
    assert "MiB limit" in cli("scan", write(Path(name), content.ljust(limit + 1))).err
