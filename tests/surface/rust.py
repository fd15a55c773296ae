"""Print every public declaration of the supported crates, one on each line, from rustdoc's pages."""

import html
import re
from pathlib import Path

DOCS = Path(__file__).resolve().parents[2] / "target" / "doc"
ACCEPTED = Path(__file__).with_suffix(".txt").read_text().splitlines()
DECLARATION = re.compile(r'<pre class="rust item-decl">(.*?)</pre>|<h[34] class="code-header">(.*?)</h[34]>', re.DOTALL)


def plain(markup):
    markup = re.sub(r"<summary.*?</summary>|<a href=\"#\" class=\"tooltip\".*?</a>", "", markup, flags=re.DOTALL)
    text = " ".join(html.unescape(re.sub(r"<[^>]+>", "", markup.replace("<div", " <div"))).split())
    return text.replace("( ", "(").replace(", )", ")")


def declarations(page):
    own, _, automatic = page.partition('<h2 id="blanket-implementations"')[0].partition(
        '<h2 id="synthetic-implementations"'
    )
    own, _, traits = re.sub(r'<h2 id="deref-methods.*?(?=<h2|$)', "", own, flags=re.DOTALL).partition(
        '<h2 id="trait-implementations"'
    )
    found = lambda part: [plain(item or header) for item, header in DECLARATION.findall(part)]  # noqa: E731
    # What a standard trait provides, and which marker traits exist, changes with the compiler.
    yield from (line for line in found(own) if not re.fullmatch(r"impl(<.*>)? \w+(<.*>)?", line))
    yield from (line for line in found(traits) if line.startswith(("impl", "type")) and "Structural" not in line)
    yield from (line for line in found(automatic) if re.search(r" (Send|Sync|Unpin) for", line))


def as_accepted(name, line):
    """A type that may grow keeps its accepted line while it has those members, and each new one has its own."""
    head, brace, body = f"{name}: {line}".partition(" { ")
    fields = lambda text: {"pub " + field.rstrip(", }") for field in text.split("pub ")[1:]}  # noqa: E731
    accepted = next((old for old in ACCEPTED if old.startswith(head + brace)), None)
    if (
        "#[non_exhaustive]pub struct" in head
        and accepted
        and (old := fields(accepted.removeprefix(head))) <= fields(body)
    ):
        return [accepted, *(f"{name}: {field}" for field in sorted(fields(body) - old))]
    if (
        "#[non_exhaustive]pub enum" in head
        and accepted
        and (head + brace + body).startswith(accepted.removesuffix("}"))
    ):
        return [accepted]
    return [head + brace + body]


if __name__ == "__main__":
    for crate in ["infermux", "infermux_sdk"]:
        for path in sorted((DOCS / crate).rglob("*.*.html")):
            if path.name.endswith("f16.html"):  # the crate half's
                continue
            name = "::".join([*path.relative_to(DOCS).parts[:-1], path.name.split(".")[1]])
            for line in sorted(set(declarations(path.read_text()))):
                print(*as_accepted(name, line), sep="\n")
