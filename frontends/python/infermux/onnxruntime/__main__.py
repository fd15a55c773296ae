"""usage: python -m infermux.onnxruntime SCRIPT [ARGS...]
       python -m infermux.onnxruntime -m MODULE [ARGS...]

Runs a program with onnxruntime.InferenceSession served by infermux.
INFERMUX_DEVICES=MULTI:GPU,CPU chooses its devices, and INFERMUX_BATCHING=1 lets its requests be joined and split.
INFERMUX_PRECISION=auto tries lower precisions, within INFERMUX_TOLERANCE. INFERMUX_TUNE=0 tries nothing."""

import os
import runpy
import shutil
import sys

from . import install


def main() -> None:
    match sys.argv[1:]:
        case ["-h" | "--help", *_]:
            print(__doc__)
        case ["-m", module, *arguments]:
            sys.argv[:] = ["-m", *arguments]
            install()
            # As `python -m` does, so that the program is the real `__main__`, which pickle and multiprocessing ask for.
            _become_main()
            runpy._run_module_as_main(module)  # type: ignore[attr-defined]
        case [script, *arguments] if not script.startswith("-"):
            # A command that pip installed is a script too.
            found = script if os.path.exists(script) else shutil.which(script)
            if found is None:
                print(f"infermux: there is no script {script}", file=sys.stderr)
                sys.exit(2)
            sys.argv[:] = [found, *arguments]
            install()
            _run_script(os.path.abspath(found))
        case _:
            print(__doc__, file=sys.stderr)
            sys.exit(2)


def _become_main() -> dict[str, object]:
    """`runpy.run_path` would take the program's module away again, while its threads and `atexit` still need it."""
    sys.modules["__main__"] = type(sys)("__main__")
    return vars(sys.modules["__main__"])


def _run_script(path: str) -> None:
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    if os.path.isdir(path):
        sys.path[0] = path
        _become_main()
        runpy._run_module_as_main("__main__", alter_argv=False)  # type: ignore[attr-defined]
        return
    with open(path, "rb") as source:
        code = compile(source.read(), path, "exec")
    names = _become_main()
    names["__file__"] = path
    exec(code, names)


if __name__ == "__main__":
    main()
