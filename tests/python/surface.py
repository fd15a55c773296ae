"""Prints the public Python API. It reads the source, so that it needs no Ray and gives the same on any Python."""

import ast
from pathlib import Path

import infermux

PACKAGE = Path(infermux.__file__).parent
# The application gets these from a model or a result.
NOT_CONSTRUCTED = {"DeviceTensor", "Model", "Pending", "Request", "Result", "Stream", "IOBinding", "NodeArg"}


def is_public(name):
    return not name.startswith("_") or name.endswith("__") and name not in ("__del__", "__repr__", "__getstate__")


def describe(node, indent=""):
    if isinstance(node, ast.AnnAssign) and is_public(node.target.id):
        yield indent + ast.unparse(node)
    elif isinstance(node, (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)) and is_public(node.name):
        members, node.body = node.body, []
        yield from (indent + line.removesuffix(":") for line in ast.unparse(node).splitlines())
        for member in members if isinstance(node, ast.ClassDef) else []:
            if node.name not in NOT_CONSTRUCTED or getattr(member, "name", "") != "__init__":
                yield from describe(member, "    ")


def surface():
    trees = {str(path.relative_to(PACKAGE)): ast.parse(path.read_text()).body for path in PACKAGE.rglob("*.py")}
    del trees["onnxruntime/_replacing.py"]
    nodes = {node.name: node for body in trees.values() for node in body if hasattr(node, "name")}
    (for_ray,) = (node.value for node in trees["ray.py"] if ast.unparse(node).startswith("__all__"))
    lines = []
    modules = {"infermux": infermux.__all__, "infermux.ray": ast.literal_eval(for_ray)}
    modules["infermux.onnxruntime"] = infermux.onnxruntime.__all__
    modules["what an InferenceSession gives"] = ["IOBinding", "ModelMetadata", "NodeArg"]
    for module, names in modules.items():
        lines += [f"# {module}", *(line for name in names for line in describe(nodes[name]))]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(surface(), end="")
