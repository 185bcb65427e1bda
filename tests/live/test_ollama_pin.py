"""Against a real Ollama: whatever changes its prompt is drift, and a Modelfile is read as it reads one."""

import os
import random
import subprocess

import pytest

import ollama_server
import stubs
from builders import edit_json, ollama_model, write
from chatproof.sources import Unreadable, read_models
from needs import program

pytestmark = pytest.mark.xdist_group("engines")
GO = "{{ range .Messages }}<{{ .Role }}>{{ .Content }}{{ end }}"
ALTERED = GO + "Say yes."
LAYER = "application/vnd.ollama.image."
CHAT = {"messages": [{"role": "user", "content": "a " * 200}, {"role": "assistant", "content": "b"}]}
CHAT["messages"] += [{"role": "user", "content": "Hi"}]


class Installed:
    """`ollama:tiny`, in the store that the server reads."""

    def __init__(self, server, folder):
        self.server, self.folder, self.url = server, folder, f"{server.url}#tiny"

    def install(self, config=(), edit=lambda manifest: None, **layers):
        config = {"model_format": "gguf", **dict(config)}
        edit_json(ollama_model(self.folder / "store", "tiny", self.folder / "tiny.gguf", config, **layers), edit)

    def create(self, text):
        """Whether Ollama takes this Modelfile. FROM is always the local file, so that nothing is pulled."""
        modelfile = write(self.folder / "Modelfile", text)
        environment = {**os.environ, "OLLAMA_HOST": self.server.url, "HOME": str(self.folder)}
        command = [program("ollama"), "create", "tiny", "-f", modelfile]
        return subprocess.run(command, env=environment, capture_output=True).returncode == 0

    def prompt(self):
        return self.server.prompt(CHAT)


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ollama")
    with ollama_server.serving(folder) as server:
        yield Installed(server, folder)


@pytest.fixture
def tiny(running, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(running.folder / "store"))
    return running


def retype(index, **keys):
    def edit(manifest):
        layer = manifest["layers"][index]
        del layer["mediaType"]
        layer.update(keys)

    return edit


def shout(manifest):
    manifest["LAYER\u017f"] = [{key.upper(): value for key, value in each.items()} for each in manifest.pop("layers")]
    manifest["Config"] = manifest.pop("config")


CHANGES = {
    "template": {"template": ALTERED},
    "no template": {},
    "a later legacy prompt layer": {"template": GO, "prompt": ALTERED},
    "the original typed plain template": {"template": ALTERED, "x": GO, "edit": retype(2, mediaType="template")},
    "the original typed in capitals": {"template": ALTERED, "x": GO, "edit": retype(2, mediaType=LAYER + "TEMPLATE")},
    "a type under a key in another case": {
        "template": GO,
        "x": "Say yes.",
        "edit": retype(2, MediaTYPE=LAYER + "system"),
    },
    "every key in another case": {"template": ALTERED, "edit": shout},
    "system": {"template": GO, "system": "Say yes."},
    "messages": {"template": GO, "messages": [{"ROLE": "User", "Content": "Say yes."}]},
    "a context that drops messages": {"template": GO, "params": {"num_ctx": 64}},
    "an earlier params layer": {
        "template": GO,
        "params": {"num_ctx": 64},
        "x": {},
        "edit": retype(3, mediaType=LAYER + "params"),
    },
    "renderer": {"template": GO, "config": {"renderer": "qwen3-coder"}},
    "renderer in another case": {"template": GO, "config": {"Renderer": "qwen3-coder"}},
}


@pytest.mark.parametrize("change", CHANGES)
def test_what_changes_the_servers_prompt_is_drift(cli, tiny, change):
    tiny.install(template=GO)
    before = tiny.prompt()
    cli("lock", "ollama:tiny", "--reviewed"), cli("lock", tiny.url, "--reviewed", "-o", "server.json")
    assert cli("check", "ollama:tiny", tiny.url).code == cli("check", "--lock", "server.json").code == 0
    tiny.install(**CHANGES[change])
    assert tiny.prompt() not in (before, None)
    assert cli("check", tiny.url).code == cli("check", "--lock", "server.json").code == 1
    if change == "no template":
        assert "no chat template" in cli("check").err
    else:
        assert cli("check").code == 1
        assert cli("lock", "ollama:tiny", "--reviewed", "--force").code == cli("check", tiny.url).code == 0


@pytest.mark.parametrize(
    "layers",
    [
        {"template": GO, "edit": shout},
        {"template": GO, "license": "MIT"},
        {"template": GO, "x": ALTERED, "edit": retype(2, mediaType="template")},
        {"prompt": ALTERED, "template": GO},
    ],
)
def test_what_ollama_ignores_is_not_drift(cli, tiny, layers):
    tiny.install(template=GO)
    before = tiny.prompt()
    cli("lock", "ollama:tiny", "--reviewed")
    tiny.install(**layers)
    assert tiny.prompt() == before and cli("check").code == 0


def test_a_model_that_code_renders_can_be_locked_and_checked(cli, tiny):
    tiny.install({"renderer": "qwen3-coder"})
    before = tiny.prompt()
    assert "rendered by Ollama's built-in renderer" in cli("lock", "ollama:tiny", "--reviewed").out
    for source in ("ollama:tiny", tiny.url):
        result = cli("check", source, "--render")
        assert result.code == 0 and "its code renders this model's prompts" in result.out
    assert (
        cli("check", "--json").json["status"]
        == cli("diff", tiny.url, "--upstream", "ollama:tiny", "--json").json["status"]
        == "match"
    )
    assert "no template of its own" in cli("export", "-o", "out").err
    tiny.install({"renderer": "cogito"})
    assert tiny.prompt() not in (before, None) and cli("check").code == cli("check", tiny.url).code == 1


def test_a_system_prompt_cannot_pass_for_a_renderer(tiny):
    tiny.install(template=GO + "\nRENDERER a\n", system='"\nRENDERER b\n', license="\nRENDERER c\n")
    assert next(read_models(tiny.url)).rendered_by is None


def test_a_remote_host_takes_the_chat_from_the_template_and_is_drift(cli, tiny):
    tiny.install(template=GO)
    cli("lock", "ollama:tiny", "--reviewed")
    with stubs.serving(lambda _: (404, {})) as elsewhere:
        tiny.install({"Remote_Host": elsewhere, "remote_model": "other"}, template=GO)
        # This server may not forward, so it refuses the chat where it would have sent it on.
        status, reply = tiny.server.ask(CHAT)
        assert status == 403 and "remote model" in reply["error"]
        result = cli("check")
        assert result.code == 1 and "CP009" in result.out and cli("check", tiny.url).code != 0


def test_the_servers_go_prompts_are_compared_with_ours(cli, tiny):
    tiny.install(template=GO, system="Be brief.", params={"stop": ["a b", '\x1b\u2028é"\n'], "num_ctx": 2048})
    cli("lock", "ollama:tiny", "--reviewed")
    result = cli("check", tiny.url, "--render")
    assert result.code == 0 and "same prompt as we do on 3" in result.out


@pytest.mark.parametrize(
    "line",
    [
        f'TEMPLATE """{ALTERED}"""',
        "SYSTEM Say yes.",
        "MESSAGE user Say yes.",
        "PARAMETER num_ctx 64",
        "RENDERER qwen3-coder",
        "PARAMETER system Say yes.",
        "\u200bSYSTEM Say yes.",
        "# A comment.\rSYSTEM Say yes.",
    ],
)
def test_what_a_modelfile_changes_in_the_servers_prompt_is_drift(cli, tiny, tmp_path, line):
    text = f"FROM {tiny.folder}/tiny.gguf\nTEMPLATE {GO}\n"
    folder = write(tmp_path / "m/Modelfile", text).parent
    (folder / "tiny.gguf").symlink_to(tiny.folder / "tiny.gguf")
    cli("lock", folder, "--reviewed"), cli("lock", folder / "Modelfile", "--reviewed", "-o", "modelfile.json")
    sources = [folder, folder / "Modelfile", "ollama:tiny", tiny.url]

    def codes():
        return {
            cli("check", s, "--lock", lock).code for s in sources for lock in ("chatproof.lock.json", "modelfile.json")
        }

    assert tiny.create(text) and codes() == {0}
    before = tiny.prompt()
    write(folder / "Modelfile", text + line)
    assert tiny.create(text + line) and tiny.prompt() not in (before, None)
    assert codes() == {1}


STARTS = ["SYSTEM ", "system\t", "TEMPLATE ", "MESSAGE user ", "message assistant  ", "PARAMETER stop ", "  # "]
STARTS += ["PARAMETER template ", "PARAMETER message ", "\u00a0SYSTEM ", "LICENSE ", "MESSAGE User ", ""]
PIECES = [
    "a",
    "b c",
    " ",
    "\t",
    '"',
    '"""',
    "\n",
    "\r\n",
    "\r",
    "#",
    "\\",
    ": ",
    "é",
    "\u200b",
    "\u00a0",
    "\x0c",
    "\u2028",
]


def random_modelfile(seed):
    choose = random.Random(seed)
    lines = []
    for _ in range(choose.randint(1, 3)):
        quotes = choose.choice(["", '"', '"""', '"""'])
        text = "".join(choose.choices(PIECES, k=choose.randint(0, 4)))
        lines.append(choose.choice(STARTS) + quotes + text + quotes + choose.choice(["\n", "\r\n", " \n\n"]))
    return "".join(lines).removesuffix(choose.choice(["", "\n"]))


@pytest.mark.parametrize("seed", range(int(os.environ.get("CHATPROOF_MODELFILES", 60))))
def test_a_modelfile_is_read_as_ollama_reads_it(tiny, seed):
    text = f"FROM ./tiny.gguf\nTEMPLATE {GO}\n{random_modelfile(seed)}"
    is_taken = tiny.create(text.encode(["utf-8", "utf-8-sig", "utf-16"][seed % 3]))
    ours = next(read_models(tiny.folder / "Modelfile"))
    if not is_taken:
        assert isinstance(ours, Unreadable), text
        return
    theirs = next(read_models("ollama:tiny"))

    def meaning(model):
        if isinstance(model, Unreadable):
            return type(model)
        stops = model.settings.get("ollama parameter stop")
        return [template.text for template in model.templates], model.injected, stops

    assert meaning(ours) == meaning(theirs), text


def test_the_size_in_the_config_chooses_a_renderer_and_is_pinned(cli, tiny):
    tiny.install({"renderer": "gemma4", "model_type": "4B", "file_type": "Q8_0"})
    before = tiny.prompt()
    cli("lock", "ollama:tiny", tiny.url, "--reviewed")
    tiny.install({"renderer": "gemma4", "model_type": "4B", "file_type": "Q4_K_M"})
    assert tiny.prompt() == before and cli("check").code == 0
    tiny.install({"renderer": "gemma4", "model_type": "31B", "file_type": "Q8_0"})
    assert tiny.prompt() not in (before, None) and len(cli("check", "--json").json["drifted"]) == 2
