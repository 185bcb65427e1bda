"""Reviews a template, pins it, catches a backdoor in its next version, and seals one that nobody read.

It works in a temporary folder.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

EXAMPLES = Path(__file__).parent


def step(title, command, expected):
    print(f"\n# {title}\n$ chatproof {command}", flush=True)
    code = subprocess.run([sys.executable, "-m", "chatproof", *command.split()], cwd=folder).returncode
    print(f"(exit code {code})")
    if code != expected:
        sys.exit(f"expected exit code {expected}")


with tempfile.TemporaryDirectory() as folder:
    template = Path(folder, "chat_template.jinja")
    shutil.copy(EXAMPLES / "original.jinja", template)
    step("Read what the model will read.", "review chat_template.jinja", 0)
    step("Pin what you have read.", "lock chat_template.jinja --reviewed", 0)
    step("Check it before each deployment.", "check", 0)

    shutil.copy(EXAMPLES / "tampered.jinja", template)
    step("An update arrives, with no URL and no suspicious phrase in it. The check fails.", "check", 1)
    step("See what the update does.", "review chat_template.jinja", 1)
    step("Turn it down, and write the pinned template out for the server.", "export -o pinned.jinja", 0)

    shutil.copytree(EXAMPLES / "model", Path(folder, "model"))
    shutil.copy(EXAMPLES / "tampered.jinja", Path(folder, "model/chat_template.jinja"))
    for name in ("order.json", "refund.json"):
        shutil.copy(EXAMPLES / name, folder)
    step("Now suppose that someone locks the backdoor without reading it.", "lock model --reviewed -o unread.json", 0)
    step("An ordinary request passes the seal.", "encode model order.json --lock unread.json", 0)
    step("The request that sets the backdoor off is refused.", "encode model refund.json --lock unread.json", 2)
