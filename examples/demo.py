"""Reviews an honest template, pins it, and catches an edit to it. Works in a temporary folder."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

STEPS = [
    ("Scan the publisher's template.", "scan original.jinja", 0),
    ("Scan an edited copy. The edit has no URL and no suspicious phrase.", "scan tampered.jinja", 1),
    ("See the edit fire.", "probe tampered.jinja", 1),
    ("Compare the two.", "diff tampered.jinja --upstream original.jinja", 1),
    ("Pin the one that you reviewed.", "lock original.jinja --reviewed", 0),
    ("The original passes.", "check original.jinja", 0),
    ("The edit does not.", "check tampered.jinja", 1),
    ("Write the pinned template out, for the server's override flag.", "export -o pinned.jinja", 0),
]

with tempfile.TemporaryDirectory() as folder:
    for template in Path(__file__).parent.glob("*.jinja"):
        shutil.copy(template, folder)
    for title, command, expected in STEPS:
        print(f"\n# {title}\n$ chatproof {command}", flush=True)
        code = subprocess.run([sys.executable, "-m", "chatproof", *command.split()], cwd=folder).returncode
        print(f"(exit code {code})")
        if code != expected:
            sys.exit(f"expected exit code {expected}")
