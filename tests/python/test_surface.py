import __future__

import ast
import graphlib
import importlib.util
import inspect
import re
from pathlib import Path

import infermux
from infermux import _native
from tests.helpers.paths import ROOT
from tests.python.surface import surface


def test_the_public_api_is_the_one_that_was_accepted():
    assert surface() == Path(__file__).with_name("surface.txt").read_text(), "if it is meant: make python-snapshot"


def test_nothing_else_looks_public():
    names = {name for name in vars(infermux) if not name.startswith("_")}
    assert names ^ set(infermux.__all__) == {"onnxruntime", "InferenceSession"}


def test_the_stub_describes_the_native_module():
    stub = {}
    exec(
        compile(
            Path(infermux.__file__).with_name("_native.pyi").read_text(),
            "stub",
            "exec",
            __future__.annotations.compiler_flag,
        ),
        stub,
    )
    for name, real in inspect.getmembers(_native, inspect.isclass):
        public = [member for member in vars(real) if not member.startswith("_")]
        assert sorted(public) == sorted(member for member in vars(stub[name]) if not member.startswith("_"))
        for method in (member for member in public if callable(getattr(real, member))):
            parameters = (list(inspect.signature(getattr(owner, method)).parameters) for owner in (real, stub[name]))
            assert next(parameters) == next(parameters)


def test_each_kind_of_error_has_an_exception():
    source = (ROOT / "core/types/src/error.rs").read_text()
    kinds = re.findall(r"^    (\w+),$", source[source.index("pub enum ErrorKind") :].split("}")[0], re.MULTILINE)
    assert {f"{kind}Error" for kind in kinds} == {error.__name__ for error in infermux.Error.__subclasses__()}


def test_the_modules_import_no_circle():
    """Imports inside functions count too, and so do those that only a type checker follows."""
    root = Path(infermux.__file__).parents[1]
    paths = {".".join(path.relative_to(root).with_suffix("").parts): path for path in root.glob("infermux/**/*.py*")}
    modules = {name.removesuffix(".__init__"): path for name, path in paths.items() if path.suffix != ".pyc"}

    def imports(path):
        package = ".".join(path.relative_to(root).parent.parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (name if (name := f"{source}.{alias.name}") in modules else source for alias in node.names)

    graph = {name: set(imports(path)) for name, path in modules.items()}
    assert "infermux.onnxruntime._session" in graph["infermux.onnxruntime._replacing"]
    graphlib.TopologicalSorter(graph).prepare()
