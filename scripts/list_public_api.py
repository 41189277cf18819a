"""Prints what is public, a line for each item. `.ci/run` compares that with the listings in `api/`.

cargo doc --no-deps --all-features && python scripts/list_public_api.py libraries target/doc > api/libraries.txt
cargo build && python scripts/list_public_api.py command-line target/debug/frit > api/command-line.txt
"""

import html
import re
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

CRATES = Path(__file__).resolve().parent.parent / "crates"
LIBRARIES = ["frit", "frit-models", "frit-onnx"]
HEADER = re.compile(r'<h([34]) class="code-header">(.*?)</h\1>', re.DOTALL)
OWN_SECTIONS = ("implementations", "trait-implementations", "foreign-impls", "implementors")


def text(markup: str) -> str:
    markup = re.sub(r"<summary.*?</summary>|<a [^>]*data-notable-ty.*?</a>", "", markup, flags=re.DOTALL)
    words = html.unescape(re.sub(r"<[^>]*>", "", re.sub(r"</?div[^>]*>", " ", markup)))
    line = " ".join(re.sub(r"// (Required|Provided) .*", "", words).split())
    return line.replace("( ", "(").replace(", )", ")").removesuffix(",")


def declaration(line: str) -> Iterator[str]:
    """A trait or an enum gives a line for each of its members, so that a new one changes no other."""
    head, _, body = line.partition(" { ")
    members = re.split(r"; | \{ \.\.\. \} " if " trait " in head else ", ", body.removesuffix("}"))
    if re.search(r"pub (trait|enum) ", head) and any(members):
        yield from (f"{head} {{ {member} }}" for member in members if member)
    else:
        yield line


def implementations(section: str) -> Iterator[str]:
    """Each `impl` of a trait with its associated types, and each inherent item with its `impl`."""
    headers = [(level, text(markup)) for level, markup in HEADER.findall(section)]
    starts = [at for at, (level, _) in enumerate(headers) if level == "3"]
    for start, end in zip(starts, [*starts[1:], len(headers)], strict=False):
        block, *members = (line for _, line in headers[start:end])
        if " for " not in block:
            yield from (f"{block} {{ {member} }}" for member in members)
        elif "StructuralPartialEq" not in block:
            yield " ".join([block, *(f"{{ {member} }}" for member in members if member.startswith("type "))])


def item(page: str) -> Iterator[str]:
    for markup in re.findall(r'<pre class="rust item-decl">(.*?)</pre>', page, re.DOTALL)[:1]:
        yield from declaration(text(markup))
    for section in page.split('<h2 id="')[1:]:
        name = section.split('"')[0]
        if name in OWN_SECTIONS:
            yield from implementations(section)
        elif name == "synthetic-implementations":
            yield from (line for line in implementations(section) if re.search(r"[ !](Send|Sync) for", line))
        elif name == "reexports":
            yield from map(text, re.findall(r"<dt.*?</dt>", section, re.DOTALL))


def libraries(docs: Path) -> Iterator[str]:
    for crate in LIBRARIES:
        features = tomllib.loads((CRATES / crate / "Cargo.toml").read_text()).get("features", {})
        yield from (f"{crate}: feature {feature}" for feature in features if feature != "doctor")
        folder = docs / crate.replace("-", "_")
        if not (folder / "all.html").exists():
            sys.exit(f"{folder} has no documentation")
        for page in folder.rglob("*.html"):
            path = "::".join(page.relative_to(docs).parent.parts + tuple(page.name.split(".")[1:-1]))
            lines = ["pub use half"] if path in ("frit::f16", "frit::bf16") else item(page.read_text())
            yield from (f"{path}: {line}" for line in lines)


def command_line(program: Path) -> Iterator[str]:
    def help_of(*words: str) -> str:
        return subprocess.run([program, *words, "--help"], capture_output=True, text=True, check=True).stdout

    for command in re.findall(r"^  ([a-z]+)  ", help_of(), re.MULTILINE):
        if command != "help":
            arguments = re.findall(r"^ {2,6}([-<\[]\S*(?: \S+)*?)(?:  |$)", help_of(command), re.MULTILINE)
            yield from (f"frit {command} {argument}" for argument in arguments)


if __name__ == "__main__":
    kind, source = sys.argv[1:]
    print(*sorted(set({"libraries": libraries, "command-line": command_line}[kind](Path(source)))), sep="\n")
