"""Says what plugins declare, as one line of JSON. It reads their source, so it imports no SDK, nor infermux itself.

usage: _scan.py (FILE | MODULE | [infermux.plugins])...
"""

import ast
import contextlib
import glob
import importlib
import importlib.machinery
import importlib.util
import json
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from typing import Any

GROUP = "infermux.plugins"
DECLARED = ("family", "formats", "requires", "device_files")
# They are imported in every child anyway.
NO_SDKS = {"infermux", "numpy", *sys.stdlib_module_names}
PACKAGES = {"cv2": "opencv-python", "PIL": "pillow", "sklearn": "scikit-learn", "yaml": "pyyaml"}

# A file that has to be imported gets this long.
SECONDS_TO_IMPORT = 20
IMPORTING = "INFERMUX_IMPORTING"

Found = dict[str, Any]


def words(given: str | Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def extensions(formats: str | Sequence[str]) -> list[str]:
    return [extension.lstrip(".") for extension in words(formats)]


def missing(module: str, requires: str | None) -> str:
    top = module.partition(".")[0]
    package = requires or PACKAGES.get(top, top)
    return f"{sys.executable} cannot import {module}: pip install {repr(package) if '[' in package else package}"


def lacks_device_file(files: str | Sequence[str]) -> str | None:
    is_absent = files and not any(map(os.path.exists, words(files)))
    return f"its driver is not loaded: there is no {' or '.join(words(files))}" if is_absent else None


def is_file(source: str) -> bool:
    return os.path.isabs(source)


def import_plugins(source: str) -> list[Any]:
    """The classes in a file or a module that can be made, and that name a family."""
    from infermux.plugin import Plugin

    # Each child would start another.
    if os.environ.get(IMPORTING) == source:
        raise RecursionError(
            f'{source} uses its own device as it is imported: put that under `if __name__ == "__main__"`'
        )
    os.environ[IMPORTING] = source
    if is_file(source):
        # Last, and under another name, so that a plugin which is called after its SDK can still import that.
        sys.path.append(os.path.dirname(source))
        name = f"infermux_plugin_{os.path.basename(source).removesuffix('.py')}"
        spec: Any = importlib.util.spec_from_file_location(name, source)
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    else:
        module = importlib.import_module(source)
    classes = (value for value in vars(module).values() if isinstance(value, type) and issubclass(value, Plugin))
    return [each for each in classes if hasattr(each, "family")]


def file_of(source: str) -> str:
    if is_file(source):
        return source
    top, *rest = source.split(".")
    spec = importlib.util.find_spec(top)
    for name in rest:
        spec = spec and importlib.machinery.PathFinder.find_spec(name, list(spec.submodule_search_locations or ()))
    if not (spec and spec.origin):
        raise ModuleNotFoundError(f"there is no module {source}")
    return spec.origin


def imports(node: ast.AST, is_needed: bool = True) -> Iterator[tuple[str, bool]]:
    """Each module that it imports, and whether that is surely needed. One in a branch or a helper may not be."""
    if isinstance(node, ast.Import):
        yield from ((alias.name.partition(".")[0], is_needed) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield ("", False) if node.level else (str(node.module).partition(".")[0], is_needed)
    is_helper = isinstance(node, ast.FunctionDef) and node.name not in ("__init__", "devices", "compile")
    for child in ast.iter_child_nodes(node):
        yield from imports(child, is_needed and not is_helper and not isinstance(node, (ast.Try, ast.If)))


def declarations(tree: ast.Module) -> list[Found] | None:
    """`None` if only running the file would tell."""
    classes: dict[str, Found] = {}
    for node in (node for node in tree.body if isinstance(node, ast.ClassDef)):
        bases = [ast.unparse(base).rpartition(".")[2] for base in node.bases]
        if "Plugin" not in bases and not classes.keys() & bases:
            continue
        found = {key: value for base in reversed(bases) for key, value in classes.get(base, {}).items()}
        found["description"] = (ast.get_docstring(node) or "").partition("\n")[0].rstrip(".")
        for line in node.body:
            targets = line.targets if isinstance(line, ast.Assign) else [getattr(line, "target", None)]
            for key in (target.id for target in targets if isinstance(target, ast.Name) and target.id in DECLARED):
                try:
                    found[key] = ast.literal_eval(getattr(line, "value", ""))
                except (ValueError, SyntaxError):
                    return None
        classes[node.name] = found
    return list({each["family"]: each for each in classes.values() if "family" in each}.values()) or None


def parse(source: str) -> tuple[str, ast.Module]:
    with open(path := file_of(source), "rb") as file:
        return path, ast.parse(file.read(), path)


def defining(module: str, name: str) -> str:
    """The module that a class comes from, which a package's `__init__.py` often only passes on."""
    with contextlib.suppress(Exception):
        path, tree = parse(module)
        package = module if os.path.basename(path) == "__init__.py" else module.rpartition(".")[0]
        for node in (node for node in tree.body if isinstance(node, ast.ImportFrom)):
            for alias in (alias for alias in node.names if (alias.asname or alias.name) == name):
                return defining(
                    importlib.util.resolve_name("." * node.level + (node.module or ""), package), alias.name
                )
    return module


def read(source: str) -> list[Found]:
    path, tree = parse(source)
    declared = declarations(tree) or [
        {key: getattr(each, key) for key in DECLARED} | {"description": ""} for each in import_plugins(source)
    ]
    if not declared:
        raise LookupError("it has no subclass of infermux.plugin.Plugin with a family")
    sdks = [(name, is_needed) for name, is_needed in imports(tree) if name not in NO_SDKS]
    beside = [os.path.dirname(path)] * is_file(source)

    def is_installed(name: str) -> bool:
        return bool(importlib.util.find_spec(name) or importlib.machinery.PathFinder.find_spec(name, beside))

    absent = [name for name, is_needed in sdks if is_needed and not is_installed(name)]
    for found in declared:
        lacks_import = absent and missing(absent[0], found.get("requires"))
        found["absent"] = lacks_import or lacks_device_file(found.get("device_files", ()))
        found |= {"source": source, "family": str(found["family"]), "imports_sdk": bool(sdks)}
        found["formats"] = extensions(found.get("formats", ()))
        found["description"] = found["description"] or f"the plugin {source}"
    return declared


def scan(source: str) -> list[Found]:
    try:
        return read(source)
    except BaseException as error:
        name = os.path.basename(source).removesuffix(".py").rpartition(".")[2].upper()
        if isinstance(error, SyntaxError):
            why = f"{error.filename}, line {error.lineno}: {error.msg}"
        elif isinstance(error, ModuleNotFoundError) and error.name:
            why = missing(error.name, None)
        else:
            why = str(error) or type(error).__name__
        return [{"source": source, "family": name, "error": why}]


def scan_in_time(source: str) -> list[Found]:
    def give_up(*_: object) -> None:
        raise TimeoutError(f"importing it took over {SECONDS_TO_IMPORT} s")

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(SECONDS_TO_IMPORT)
    return scan(source)


def entry_points() -> list[str]:
    """The modules that packages name. Importing `importlib.metadata` is slow, so it first looks for any."""

    def has_group(path: str) -> bool:
        with open(path, "rb") as file:
            return GROUP.encode() in file.read()

    lists = (path for folder in sys.path for path in glob.glob(f"{glob.escape(folder)}/*-info/entry_points.txt"))
    if not any(map(has_group, lists)):
        return []
    from importlib import metadata

    return sorted({defining(entry.module, entry.attr) for entry in metadata.entry_points(group=GROUP)})


if __name__ == "__main__":
    sources = (each for given in sys.argv[1:] for each in (entry_points() if given == f"[{GROUP}]" else [given]))
    print("\n" + json.dumps([found for source in sources for found in scan_in_time(source)]), flush=True)
    # A file that had to be imported may have started threads.
    os._exit(0)
