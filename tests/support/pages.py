"""Extraction of the examples in the README and docs/.

Every ```sh, ```bash and ```python block is an example. One that cannot run in a test starts with a comment that gives
the reason, such as `# needs a licensed corpus`. Other block types (text, yaml, json) are not run.
"""

import re
import shlex
import textwrap
from dataclasses import dataclass
from itertools import groupby

from support.runs import REPOSITORY_ROOT

DOC_PAGE_PATHS = [
    path for path in (REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/*.md"))) if path.exists()
]
_CODE_BLOCK_PATTERN = re.compile(r"^ *```(sh|bash|shell|python)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Example:
    is_python: bool
    line_number: int  # first line of the code within the page
    code: str

    @property
    def is_runnable(self):
        return not self.code.lower().startswith("# needs ")

    def parse_commands(self):
        """Yield the words of each simple command in a shell example."""
        for line in self.code.replace("\\\n", " ").splitlines():
            for command in re.split(r" (?:&&|\|\|?|;) ", line):
                words = shlex.split(command, comments=True)
                while words and re.match(r"\w+=", words[0]):
                    del words[0]
                if words:
                    yield words


def extract_examples(text):
    return [
        Example(match[1] == "python", text.count("\n", 0, match.start(2)) + 1, textwrap.dedent(match[2]))
        for match in _CODE_BLOCK_PATTERN.finditer(text)
    ]


def build_example_script(text):
    """Return a shell script that runs the examples in `text` in order.

    Adjacent Python examples share an interpreter.
    """
    script = ["set -euo pipefail", ". ./path.sh", "set -x"]
    for is_python, examples in groupby(
        (example for example in extract_examples(text) if example.is_runnable), lambda example: example.is_python
    ):
        code = "".join(example.code for example in examples)
        script.append(f"python - <<'END_OF_EXAMPLE'\n{code}END_OF_EXAMPLE" if is_python else code)
    # `set -e` ignores a failure on the left of &&, so check the exit status of the entire line.
    return re.sub(r"^(?=.* && )(?!.*(?:\\|\bdo|\bthen|#.*)$)(.*)$", r"{ \1; } || exit", "\n".join(script), flags=re.M)
