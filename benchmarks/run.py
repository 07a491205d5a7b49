"""Prints each ratio beside its target: `run.py [MODULE ...]`. Exits with 1 if one is missed."""

import sys
from importlib import import_module
from pathlib import Path

import heterocell

from harness import CORES, Comparison, Figure, settle


def describe(each: Comparison | Figure) -> tuple[bool, str]:
    if isinstance(each, Figure):
        verdict = {True: "met", False: "MISSED", None: ""}[each.met]
        return each.met is not False, f"{'':24}{verdict:<7}{each.name}\n{'':31}{each.text}"
    met = each.accurate and each.ratio >= (each.target or 0)
    verdict = "MISSED" if not met else "met" if each.target else ""
    target = f"target {each.target:g}x" if each.target else ""
    return met, (
        f"{each.ratio:8.2f}x  {target:<13}{verdict:<7}{each.name}\n"
        f"{'':31}ours {each.ours:.3g} s; {each.peer_name} {each.peer:.3g} s; {each.accuracy}"
    )


def main(names: list[str]) -> int:
    files = sorted(Path(__file__).parent.glob("*.py"))
    found = [file.stem for file in files if "\ndef compare(" in file.read_text()]
    print(f"On {CORES} cores. A ratio is the peer's time over ours.", flush=True)
    missed = 0
    with heterocell.local(workers=CORES, progress=False) as client:
        for name in names or found:
            print(f"\n{name}", flush=True)
            settle()
            for comparison in import_module(name).compare(client):
                met, text = describe(comparison)
                missed += not met
                print(text, flush=True)
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
