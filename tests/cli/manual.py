"""Running the manual's examples, and comparing what they print with what the manual shows.

    python -m tests.cli.manual FOLDER PAGE...

runs pages at their full size in FOLDER, and rewrites their outputs. A page's fenced blocks are of these kinds:

    sh, python   These are run.
    text         This is what the block before it prints, and `...` stands for lines that are left out.
    bash         This is not run, since it installs software, or needs the internet or several machines.
    any          A block that follows the line "Save this as `NAME`:" is saved as that file.
"""

import io
import os
import re
import shlex
import subprocess
import sys
import time
from contextlib import closing, redirect_stderr, redirect_stdout, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple

from chesseval.cli.main import main
from tests.support import ROOT, free_port, python, stockfish, write

README = ROOT / "README.md"
GAP, SHOWN_FOLDER = "...", "/home/you"
_BLOCK = re.compile(r"(?ms)(?:^Save this as `(\S+)`:\n\n)?^```(\w+)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?")
_INCIDENTAL = re.compile(r"warning: |compiling|.*\[\d+:\d\d[<,:]|a factor of|the SPRT expects|That scale runs|$")
# Numbers, and the other results that depend on a net's weights or on games.
_RESULTS = [
    (r"(\w{1,8}/){7}\w{1,8} [wb] \S+ \S+( \d+ \d+)?", "FEN"),
    (r"\b[0-9a-f]{16,}\b", "0"),
    (r"(?<![\w/.-])([KQRBN]?[a-h]?[1-8]?x?[a-h][1-8](=\w)?|O-O(-O)?)[+#]?(?!\w)", "MOVE"),
    (r"Elo \S+( \+- [\d.]+|,? between \S+ and [-+\d]+| or more| or less)", "Elo 0"),
    (r"; the best net so far against.*", ""),
    (r"\b(not )?kept\b|\b(yes|no)\b(?=  )|(?<=accepted: ).*|(?<=^the best net: ).*", "VERDICT"),
    (r"#?[-+]?\d([\d,.:]*\d)?(e[-+]?\d+)?", "0"),
    (r"\[+0(, 0)+", "[0"),
    (r" and 0 more\b|(  \S+\.pt)( \S+\.pt)*$", ""),
    (r"^ *0 \+- .*% of .*", "A RANKED PLAYER"),
    (r"^.*(: 0 nodes a second, depth 0).*", r"A PLAYER\1"),
    (r"0 files?\b", "0 files"),
    (r"[\s#]+", ""),
]


class Example(NamedTuple):
    file: str | None
    language: str
    source: str
    shown: list[str]
    output_span: tuple[int, int]  # in the page's text


def pages_in(table):
    """List the pages of one of the README's tables, in reading order."""
    section = re.search(rf"(?s)## {table}\n(.*?)(\n## |\Z)", README.read_text())[1]
    return [ROOT / path for path in re.findall(r"(?m)^\| \[.*?\]\((docs/\S+\.md)\)", section)]


def examples_in(text):
    for found in _BLOCK.finditer(text):
        yield Example(*found.group(1, 2, 3), (found[4] or "").splitlines(), (found.end(3) + len("```\n"), found.end()))


def shape_of(line):
    for pattern, stand_in in _RESULTS:
        line = re.sub(pattern, stand_in, line)
    return line


def _shapes(lines):
    """Leave out the lines that come only sometimes, and count a stretch of like lines as one."""
    shapes = [shape_of(line) for line in lines if not _INCIDENTAL.match(line)]
    return [shape for shape, before in zip(shapes, [None, *shapes], strict=False) if shape != before]


def agrees(shown, printed):
    pattern = "".join(r"(?:.*\n)*?" if shape == GAP else re.escape(f"{shape}\n") for shape in _shapes(shown))
    return bool(re.fullmatch(pattern, "".join(f"{shape}\n" for shape in _shapes(printed))))


def _tags_served(arguments):
    port, deadline = free_port(), time.monotonic() + 200
    options = f"--port={port}", "--host=127.0.0.1", "--load_fast=false"
    with python("-m", "tensorboard.main", *arguments, *options, cwd=".") as server:
        try:
            while server.poll() is None and time.monotonic() < deadline:
                with suppress(OSError), closing(HTTPConnection("127.0.0.1", port)) as connection:
                    connection.request("GET", "/data/plugin/scalars/tags")
                    if "Losses/cp_loss" in (tags := connection.getresponse().read().decode()):
                        return tags
                time.sleep(0.2)
        finally:
            server.kill()
        raise AssertionError(server.stderr.read())


def _run_line(line, shrink):
    """Our own commands run in this process, which spares each the import of torch."""
    program, *words = shlex.split(line.replace("python train.py", "chesseval train"), comments=True)
    if program == "cd":
        os.chdir(*words)
    elif program == "tensorboard":
        _tags_served(words)
    elif program == "chesseval" and "|" not in words:
        assert main(shrink(words)) == 0, line
    else:
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], str(Path(stockfish()).parent)])
        outer_make = dict.fromkeys(["MAKEFLAGS", "MAKELEVEL"], "")
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        ended = subprocess.run(["bash", "-c", line], env=os.environ | outer_make | {"PATH": path}, **pipes)
        print(ended.stdout, end="")
        assert ended.returncode == 0, line


def run_example(example, folder, shrink=list):
    """Return the lines that an example prints. `shrink` may change the words of our own commands."""
    printed = io.StringIO()
    try:
        with redirect_stdout(printed), redirect_stderr(printed):
            if example.file:
                if not example.file.startswith("chesseval/"):  # A file for the package has a test of its own.
                    write(Path(example.file), example.source)
            elif example.language == "python":
                exec(example.source, {})
            elif example.language == "sh":
                for line in filter(None, example.source.replace("\\\n", " ").splitlines()):
                    _run_line(line, shrink)
    except AssertionError as error:
        raise AssertionError(f"this failed: {error}\n{printed.getvalue()}") from None
    return printed.getvalue().replace(str(folder), SHOWN_FOLDER).rstrip().splitlines()


def _renewed(shown, printed):
    """Where the old output has gaps, keep only the printed lines that start like the old ones."""
    printed = [line for line in printed if not line or line.startswith("warning: ") or not _INCIDENTAL.match(line)]
    if GAP not in shown:
        return printed
    lines, at = [], 0
    for old in (line for line in shown if line != GAP):
        found = next((n for n in range(at, len(printed)) if shape_of(printed[n]).startswith(shape_of(old))), None)
        if found is None:
            print("no line starts like:", old, "in:", *printed, sep="\n  ")
        else:
            lines += [GAP] * (found > at) + [printed[found]]
            at = found + 1
    return lines + [GAP] * (at < len(printed))


def rewrite(page, folder):
    os.chdir(folder)
    text, outputs = page.read_text(), []
    for example in examples_in(text):
        lines = _renewed(example.shown, run_example(example, folder))
        outputs.append((example.output_span, "\n```text\n" + "\n".join(lines) + "\n```\n" if lines else ""))
    for (start, end), output in reversed(outputs):
        text = text[:start] + output + text[end:]
    page.write_text(text)


if __name__ == "__main__":
    place, *wanted = (Path(name).absolute() for name in sys.argv[1:])
    place.mkdir(exist_ok=True)
    for each in wanted:
        rewrite(each, place)
