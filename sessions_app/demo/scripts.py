"""The demo's agents. Each reads what it is told, so that answers, steers and switches have visible effects."""

import random
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from sessions_app.demo.model import Call, Reply, Request, Script, question, shell, subagent

FILES = {
    "README.md": "# Sample project\n\nThe demo's agents work here.\n",
    "src/lexer.py": 'def tokens(text):\n    return text.split(" ")\n',
    "src/export.py": "def export(rows):\n    raise NotImplementedError\n",
    "src/pool.py": "SIZE = 4\n\n\ndef acquire(pool):\n    return pool.pop()\n",
    "bin/test-lexer": "sleep 2; echo 'FAILED tests/test_lexer.py::test_tabs - assert 1 == 2'; exit 1\n",
    "bin/test-export": 'for test in header unicode commas streaming; do sleep 4; echo "ok $test ($1)"; done\n',
    "bin/label": 'sleep 2; echo "labelled $1"\n',
    "bin/bisect": 'sleep 7; echo "Bisecting: $1 revisions left"\n',
    "bin/build": "sleep 1; echo built\n",
    "bin/deploy": 'echo "pretending to deploy to $1"\n',
    "bin/watch-errors": 'for minute in $(seq 15); do echo "no new errors"; sleep 60; done\n',
}
_EXPORT = "import csv\n\n\ndef export(rows, file):\n    csv.writer(file).writerows(rows)\n"


def _read(path: str) -> Call:
    return Call("read", {"path": path})


def _agent(plan: Sequence[Reply] | Callable[[Request], Reply], closing: str) -> Script:
    """Follows its plan at a believable pace and price, and acknowledges whatever a person tells it."""

    def reply(request: Request) -> Reply:
        if "<template>" in request.texts("user")[-1]:
            return Reply("## Objective\n- Carry on with the task.\n\n## Next Move\n1. Go on.")
        planned = (
            plan(request) if callable(plan) else plan[request.turn] if request.turn < len(plan) else Reply(closing)
        )
        said = request.texts("user")[-1] if request.turn and request.messages[-1]["role"] == "user" else ""
        if said.startswith("Wrap up"):
            planned = Reply(f"Wrapping up with what I have. {closing}")
        elif said.startswith("Continue your subagent "):
            child = said.split()[3].rstrip(":")
            planned = Reply("Continuing it.", [subagent("Continue", said.rpartition("\n")[2], sessionID=child)])
        elif said and not said.startswith(("<", "[fleetdeck")):
            planned = replace(planned, text=f"Understood: “{said[:200]}”. {planned.text}")
        size = random.Random(f"{request.session_id}{request.turn}")
        return replace(
            planned,
            delay=0.4,
            pace=0.06,
            input_tokens=size.randint(1500, 6000),
            cached_tokens=min(5000 + 800 * request.turn, 9000 if request.model == "small" else 90_000),
            output_tokens=size.randint(150, 900),
        )

    return reply


def _was_redirected(request: Request) -> bool:
    return any(not said.startswith(("<", "[fleetdeck")) for said in request.texts("user")[1:])


def _fix_tokenizer(request: Request) -> Reply:
    if _was_redirected(request):
        return Reply("Splitting on any whitespace fixes `test_tabs`.")
    if request.turn > 150:
        return Reply("I give up: the test still fails.")
    return Reply("Let me run the test again.", [shell("sh bin/test-lexer")])


def _add_export(request: Request) -> Reply:
    if request.turn > 40:
        return Reply("CSV export is in `src/export.py`, and its tests pass.")
    edit = Call("write", {"path": "src/export.py", "content": f"{_EXPORT}# revision {request.turn}\n"})
    work = [
        Reply("I will look at the current code first.", [_read("src/export.py"), _read("README.md")]),
        Reply("The `csv` module already quotes commas, so I will use it.", [edit]),
        Reply("Now the tests.", [shell(f"sh bin/test-export {request.turn}")]),
    ]
    return work[request.turn % 3]


class _Walled:
    """Its provider answers 429 to three requests in four, until the session moves to another model."""

    def __init__(self) -> None:
        self._requests = 0

    def __call__(self, request: Request) -> Reply:
        self._requests += 1
        if request.model == "spark" and self._requests % 4 != 1:
            return Reply("Rate limit reached for spark", status=429, retry_after=12)
        if request.turn > 14:
            return Reply("Labelled 14 issues.")
        return Reply(f"Issue {410 + request.turn} is a bug report.", [shell(f"sh bin/label {410 + request.turn}")])


def _bisect(request: Request) -> Reply:
    if request.turn > 11:
        return Reply("The first bad commit changed `SIZE` in `src/pool.py`.")
    left = 2 ** (11 - request.turn)
    return Reply(f"About {left} revisions are left to test.", [shell(f"sh bin/bisect {left}")])


def _orchestrate(request: Request) -> Reply:
    """Uses fleetdeck's tools: looks at its two children, answers the one and stops the other."""
    children = re.findall(r"background \(sessionID: (\w+)", request.heard)
    if len(children) < 2:
        return Reply(
            "I will try two approaches at once.", [_background("Add an index"), _background("Rewrite in Rust")]
        )
    ask_id = "".join(re.findall(r'askID "(\w+)', request.heard)[:1])
    plan = [
        Reply("Giving them a moment.", [shell("sleep 10")]),
        Reply("How are they doing?", [Call("fleetdeck_subagent_list", {})]),
        Reply(
            "One has a question that I can answer.",
            [Call("fleetdeck_subagent_answer", {"sessionID": children[0], "askID": ask_id, "answers": ["Yes"]})],
        ),
        Reply(
            "The index is enough.",
            [Call("fleetdeck_subagent_stop", {"sessionIDs": [children[1]], "reason": "The index is enough."})],
        ),
    ]
    return plan[request.turn - 1] if request.turn <= len(plan) else Reply("Search is fast again, with an index.")


def _child(title: str, **options: str) -> Call:
    return subagent(title, title, background=False, **options)


def _background(title: str, **options: str) -> Call:
    return subagent(title, title, background=True, **options)


def scripts() -> dict[str, Script]:
    colours = {"Red": "Matches the logo", "Blue": "Best contrast on the checkout page"}
    helpers = [
        _background("Add CSV export", model="opencode-route/speed"),
        _background("Fix tokenizer", model="lab/big#high"),
    ]
    chores = [_background("Update changelog", model="lab/small"), _background("Check licences", agent="reviewer")]
    triage = [
        _background("Label new issues", model="pool/spark"),
        _background("Reproduce crash", model="lab/big"),
        _background("Rewrite docs", model="lab/plan"),
    ]
    plans: dict[str, tuple[Sequence[Reply] | Callable[[Request], Reply], str]] = {
        "Ship 4.2": (
            [
                Reply("I will split the release into independent parts.", [*helpers, *chores]),
                Reply("The checkout redesign has to land before I can tag.", [_child("Redesign checkout")]),
            ],
            "The checkout is redesigned. The rest of 4.2 goes on in the background.",
        ),
        "Redesign checkout": (
            [Reply("The layout is done; the colours remain.", [_child("Pick palette", model="lab/small")])],
            "The checkout page has its new layout and palette.",
        ),
        "Pick palette": (
            [
                Reply("Let me see what the project uses.", [_read("README.md")]),
                Reply(
                    "The brand guide allows two colours, and does not say which is for payments.",
                    [question("Which colour for the pay button?", colours, header="Pay button")],
                ),
            ],
            "The palette is set, with the pay button as you chose.",
        ),
        "Add CSV export": (_add_export, ""),
        "Fix tokenizer": (_fix_tokenizer, ""),
        "Update changelog": ([Reply("Reading the history.", [_read("README.md")])], "The changelog has a 4.2 section."),
        "Check licences": ([Reply("Reading the headers.", [_read("src/lexer.py")])], "Every dependency is permissive."),
        "Nightly triage": (
            [
                Reply("Three things need doing tonight.", triage),
                Reply("I will watch the error log meanwhile.", [shell("sh bin/watch-errors", background=True)]),
            ],
            "Triage is under way; the subagents report as they finish.",
        ),
        "Label new issues": (_Walled(), ""),
        "Reproduce crash": (
            [
                Reply("The trace points at the pool.", [_read("src/pool.py")]),
                Reply("It is a regression, so I will bisect.", [_child("Bisect", model="lab/small")]),
            ],
            "The crash comes from an empty pool.",
        ),
        "Bisect": (_bisect, ""),
        "Rewrite docs": (
            [
                Reply("Section after section, the docs get shorter and plainer. " * 25, [_read(path)])
                for path in list(FILES)[:4]
            ],
            "The docs are rewritten.",
        ),
        "Speed up search": (_orchestrate, ""),
        "Add an index": (
            [Reply("It would add 40 MB.", [question("May the index use 40 MB?", {"Yes": "Faster", "No": "Smaller"})])],
            "The index is in place.",
        ),
        "Rewrite in Rust": (
            [Reply("First, a new build system.", [shell("sh bin/build && sleep 300")])],
            "The rewrite has barely begun.",
        ),
        "Release to staging": (
            [
                Reply("Building the release.", [shell("sh bin/build")]),
                Reply("The build is green, so it can go to staging.", [shell("sh bin/deploy staging")]),
            ],
            "Staging is settled.",
        ),
        "Bump dependencies": (
            [Reply("I will have the lock file checked.", [_child("Check licences", agent="reviewer")])],
            "Dependencies are up to date.",
        ),
    }
    return {prompt: _agent(plan, closing) for prompt, (plan, closing) in plans.items()}
