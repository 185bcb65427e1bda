"""Fuzzes one target with atheris: python fuzz/run.py TARGET [SECONDS]. Inputs and crashes go to fuzz/work/."""

import sys
from functools import partial
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["chatproof"]):
    import targets

WORDS = """{{ }} {% %} {#  #} if elif else endif for endfor in set endset macro endmacro call endcall filter endfilter
with endwith break continue not and or is messages tools loop namespace range dict content role split replace join
map selectattr length format default tojson sort first list int * ** % ~ [::-1] [1:] none true 'refund' </think>
<|im_end|> \\\\u003c arguments tool_calls null
{{- -}} /* */ := end define template block .Messages .Content .Response .Tools $. eq len slice index printf %*s nil
""".split()


def main(name, seconds="600"):
    work = Path(__file__).parent / "work" / name
    (work / "corpus").mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(targets.seeds(name)):
        (work / "corpus" / f"seed-{index}").write_bytes(seed)
    (work / "words").write_text("".join(f'"{word}"\n' for word in WORDS))
    flags = [f"-max_total_time={seconds}", "-timeout=60", "-rss_limit_mb=2048", f"-dict={work / 'words'}"]
    atheris.Setup([sys.argv[0], str(work / "corpus"), f"-artifact_prefix={work}/", *flags], partial(targets.run, name))
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
