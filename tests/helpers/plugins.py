"""Builds plugins in C, and runs the conformance suite."""

import subprocess

from tests.helpers.command import json_lines
from tests.helpers.paths import ROOT

HEADER = ROOT / "core/abi/include/infermux_plugin.h"
SAMPLES = ROOT / "target/samples"
# What no plugin can be excused.
ALWAYS = {"entry", "extensions", "devices", "compile", "run", "outputs", "inputs", "bounds", "reuse", "ending"}
ALWAYS |= {"bad-input", "threads", "lifetimes", "instances", "leaks", "hardware"}


def build_plugin(source, folder, *flags):
    library = folder / f"lib{source.stem}.so"
    warnings = ["-Wall", "-Werror"]
    subprocess.run(["cc", "-std=c99", *warnings, "-shared", "-fPIC", *flags, source, "-o", library], check=True)
    return library


def conform(*arguments, **options):
    """Each result, by rule and device."""
    report = json_lines("conform", *arguments, **options)[0]
    return {(entry["rule"], entry["device"]): entry for entry in report["rules"]}


def rules_that(result, results):
    return {rule for (rule, _), entry in results.items() if entry["result"] == result}
