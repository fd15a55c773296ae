"""Prints infermux_plugin.h, made from the Rust declarations in src/.

cbindgen sees nothing inside the crate's macros, puts every constant far from the struct that it belongs to, and leaves
Rust's names in the comments. The crate uses few forms, so this reads them itself, and stops at any other.
"""

import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

CRATE = Path(__file__).parent
# In C, a type comes before its first use.
MODULES = ["lib", "status", "tensor", "device", "model", "memory", "batch", "submit", "hardware", "stop"]
MODULES += ["capabilities", "plugin"]
WIDTH = 120
SCALARS = {
    "u32": "uint32_t",
    "i32": "int32_t",
    "u64": "uint64_t",
    "i64": "int64_t",
    "f32": "float",
    "c_char": "char",
    "Opaque": "void",
    # Only ever behind a pointer, to elements of any type.
    "u8": "void",
}
DOC = r"(?P<doc>(?: *///.*\n)+)"
ITEM = re.compile(
    rf"^{DOC}pub (?P<keyword>const|type) (?P<name>\w+)(?::[^=]+)? = (?P<value>[^;]+);"
    r"|^(?P<macro>c_struct|c_enum)! \{\n(?P<body>(?:.*\n)*?)\}",
    re.MULTILINE,
)


def shouted(name: str) -> str:
    return "INFERMUX_" + re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).upper()


def c_name(path: str) -> str:
    """What C calls the item that a comment links to."""
    owner, _, member = path.partition("::")
    if member.isupper():
        return f"{shouted(owner)}_{member}"
    if member:
        return f"{c_name(owner)}.{member}"
    if owner == "Entry":
        return "infermux_plugin_entry"
    return shouted(owner) if owner.isupper() else f"Infermux{owner}"


def comment(doc: str, indent: str = "") -> str:
    text = re.sub(r"^ */// ?", "", doc, flags=re.MULTILINE)
    text = re.sub(r"\[`([\w:]+)`\](\([\w:]+\))?", lambda link: c_name(link[1]), text)
    text = re.sub(r"\b([Aa])(?=\sInfermux)", r"\1n", text)
    paragraphs = [textwrap.wrap(paragraph, WIDTH - len(indent) - 6) for paragraph in text.strip().split("\n\n")]
    lines = f"\n{indent} *\n{indent} * ".join(f"\n{indent} * ".join(paragraph) for paragraph in paragraphs)
    return f"{indent}/* {lines} */\n"


def function(rust: str, name: str, column: int) -> str:
    found = re.fullmatch(r'unsafe extern "C" fn\((.*?),? ?\)(?: -> (.+))?', rust)
    if not found:
        raise SystemExit(f"{name} has a type that is not a C function: {rust}")
    start = declare(found[2] or "Opaque", name) + "("
    pairs = (parameter.strip().split(": ") for parameter in found[1].split(","))
    parameters = [declare(kind, parameter).replace(" ", "\0") for parameter, kind in pairs]
    hang = " " * (column + len(start))
    lines = textwrap.fill(", ".join(parameters), WIDTH - 2, initial_indent=hang, subsequent_indent=hang)
    return start + lines.lstrip().replace("\0", " ") + ")"


def declare(rust: str, name: str) -> str:
    """The C declaration of a name that has this Rust type."""
    if found := re.fullmatch(r"Option< ?(.+?),? ?>", rust):
        return declare(found[1], name)
    if rust.startswith("unsafe"):
        return function(rust, f"(*{name})", 4)
    if found := re.fullmatch(r"\[(.+); (\w+)\]", rust):
        return declare(found[1], f"{name}[{c_name(found[2])}]")
    if found := re.fullmatch(r"\*mut (.+)", rust):
        return declare(found[1], f"*{name}")
    if found := re.fullmatch(r"\*const (\w+)", rust):
        return "const " + declare(found[1], f"*{name}")
    if rust in SCALARS or re.fullmatch(r"[A-Z]\w+", rust):
        return f"{SCALARS.get(rust) or c_name(rust)} {name}"
    raise SystemExit(f"{name} has a type that C lacks: {rust}")


def define(doc: str, name: str, value: str) -> str:
    if not re.fullmatch(r'-?\d+|c"[\w.]+"', value):
        raise SystemExit(f"{name} is not a plain number or string: {value}")
    value = f"({value})" if value.startswith("-") else value.removeprefix("c")
    return f"{comment(doc)}#define {name} {value}"


def composite(macro: str, body: str) -> str | None:
    head = re.fullmatch(rf"{DOC} *pub struct (?P<name>\w+) \{{\n(?P<members>(?:.*\n)*) *\}}\n", body)
    if not head:
        raise SystemExit(f"cannot read this {macro}:\n{body}")
    if head["name"] == "Opaque":
        return None
    before, *pieces = re.split(DOC, head["members"])
    members = [(doc, " ".join(text.split()).rstrip(",")) for doc, text in zip(pieces[::2], pieces[1::2], strict=True)]
    if before or any(text.count("pub ") > 1 or text.count(" = ") > 1 for _, text in members):
        raise SystemExit(f"a member of {head['name']} has no comment")
    name = c_name(head["name"])
    if macro == "c_enum":
        cases = [(doc, *text.split(" = ")) for doc, text in members]
        defines = "\n".join(define(doc, c_name(f"{head['name']}::{case}"), value) for doc, case, value in cases)
        return f"{comment(head['doc'])}typedef uint32_t {name};\n{defines}"
    fields = [(doc, *text.removeprefix("pub ").split(": ", 1)) for doc, text in members]
    lines = "".join(f"{comment(doc, '    ')}    {declare(kind, field)};\n" for doc, field, kind in fields)
    return f"{comment(head['doc'])}typedef struct {name} {{\n{lines}}} {name};"


def declarations() -> Iterator[str | None]:
    unlisted = {path.stem for path in (CRATE / "src").glob("*.rs")} - {*MODULES, "layout"}
    if unlisted:
        raise SystemExit(f"add {', '.join(unlisted)} to MODULES in {__file__}")
    entry = None
    for module in MODULES:
        for item in ITEM.finditer((CRATE / "src" / f"{module}.rs").read_text()):
            if item["macro"]:
                yield composite(item["macro"], item["body"])
            elif item["keyword"] == "const":
                yield define(item["doc"], c_name(item["name"]), item["value"])
            else:
                signature = function(" ".join(item["value"].split()), c_name(item["name"]), 0)
                entry = f"{comment(item['doc'])}INFERMUX_PLUGIN_EXPORT\n{signature};"
    yield entry


if __name__ == "__main__":
    template = (CRATE / "header.in").read_text()
    print(template.replace("@DECLARATIONS@", "\n\n".join(filter(None, declarations()))), end="")
