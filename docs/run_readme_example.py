"""Run the README's first command, and write its table into the README and its plot into docs/."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

DOCS = Path(__file__).parent
README = DOCS.parent / "README.md"
EXAMPLE = re.compile(
    r"^(ketfit forecast [^\n]*)\n```\n\n```text\n(.*?)^```", re.DOTALL | re.MULTILINE
)


def update_readme() -> None:
    text = README.read_text("utf-8")
    example = next(EXAMPLE.finditer(text))
    *arguments, plot_name = shlex.split(example[1])
    command = [sys.executable, "-X", "utf8", "-m", *arguments, str(DOCS / plot_name)]
    output = subprocess.check_output(command, cwd=README.parent, encoding="utf-8")
    lines = [line.rstrip() for line in output.splitlines()]
    # The verdict's two lines follow the blank line that ends the table.
    verdict_index = lines.index("", 2) + 1
    table = "\n".join(lines[: verdict_index + 2]) + "\n"
    README.write_text(text[: example.start(2)] + table + text[example.end(2) :], "utf-8")


if __name__ == "__main__":
    update_readme()
