"""What the syntax tree says of a command's status is what bash does with it."""

import subprocess

import pytest
from hypothesis import given, settings, strategies as st

from otel_wf.shell.statuses import script_commands

# Each holds one command. None of them tests its status.
PLACES = [
    "{}",
    "{} | cat",
    "cat /dev/null | {}",
    "( {} )",
    "{{ {}; }}",
    "( {}; cat /dev/null )",
    "true && {}",
]
PLACES += ["if true; then {}; fi", "x=$( {} )", "echo $( {} )", "case a in a) {};; esac"]
PLACES += ["x=$( {}; cat /dev/null )", "x=$( set -e; {}; cat /dev/null )"]
OPTIONS = ["", "set -e; ", "set -o pipefail; ", "set -euo pipefail; ", "set -e; set +e; "]
OPTIONS += ["set -e; shopt -s inherit_errexit; "]


def fate_of(script):
    (found,) = (
        each for each in script_commands(["bash", "-c", script], lambda word: None) if each.name == "ls"
    )
    return found


@settings(max_examples=150)
@given(
    st.sampled_from(OPTIONS),
    st.lists(st.sampled_from(PLACES), max_size=2),
    st.sampled_from(["", "; cat /dev/null"]),
)
def test_a_status_is_called_lost_if_and_only_if_the_script_passes(options, places, after):
    script = "ls /absent"
    for place in places:
        script = place.format(script)
    passes = (
        subprocess.run(["bash", "-c", script := options + script + after], capture_output=True).returncode
        == 0
    )
    assert (bool(fate_of(script).lost_by), fate_of(script).is_tested) == (passes, False), script


@pytest.mark.parametrize(
    ("script", "is_tested"),
    [
        ("ls && echo", True),
        ("! ls; echo", True),
        ("ls; echo $?", True),
        ("ls | cat || true", True),
        ("f() { ls; }; while f; do :; done", True),
        ("ls | cat || exit 1", False),
        ("ls | cat; echo $?", False),
        ("# if\nls | awk '{ if ($1) print }'", False),
        ("if true; then ls; fi; cat || true", False),
    ],
)
def test_only_a_test_of_that_very_command_counts(script, is_tested):
    assert fate_of(script).is_tested == is_tested
