import os
import shlex
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies as st

from otel_wf.incidents.manifest import Host, Incident, InputFile
from otel_wf.replay.plan import plan_replay
from otel_wf.replay.rewriting import ROOT, PathMap
from otel_wf.replay.script import ROOT_VARIABLE, quoted
from otel_wf.shell.container_edits import edit_containers
from otel_wf.shell.container_line import parse_container
from otel_wf.shell.launch import Launch, Mount

names = st.text("abZ09._- '\"$&;(é", min_size=1, max_size=8).filter(lambda name: name.strip("."))
paths = st.lists(names, min_size=1, max_size=3).map(lambda parts: "/data/" + "/".join(parts))
plain_paths = st.from_regex(r"(/[a-c][a-c.]{0,2}){1,3}", fullmatch=True)
any_text = st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]))
SURROUNDINGS = ["{}", "--in={}", "-I{}", "a,{},b", "{}[format=raw]", "@{}", "file://{}", "x:{}", "cat <{}|wc"]


def shown(text):
    return text.replace(ROOT, "/R")


@given(paths, st.sampled_from(SURROUNDINGS))
def test_a_saved_path_moves_wherever_it_stands(path, surroundings):
    assert PathMap([path], []).rewrite(surroundings.format(path)) == surroundings.format(ROOT + path)


@given(paths, paths, st.integers(0, 2))
def test_a_shell_reads_the_moved_path_at_any_depth_of_quoting(folder, rest, depth):
    folder = folder if depth == 0 else folder.replace("'", "")
    rest = rest.replace("/data", "/sub")
    script = shlex.join(["tool", folder + rest])
    for _ in range(depth):
        script = shlex.join(["sh", "-c", script])
    words = shlex.split(shown(PathMap([], [folder]).rewrite(script)))
    for _ in range(depth):
        words = shlex.split(words[2])
    assert words == ["tool", "/R" + folder + rest]


@given(st.sets(plain_paths), st.sets(plain_paths), st.lists(plain_paths))
def test_exactly_the_saved_files_and_the_saved_folders_contents_move(files, folders, words):
    def moves(word):
        return word in files or any(Path(word).is_relative_to(folder) for folder in folders)

    assert PathMap(files, folders).rewrite(" ".join(words)) == " ".join(ROOT * moves(w) + w for w in words)


@given(st.lists(paths | any_text), st.sets(paths))
def test_rewriting_only_adds_the_root_and_only_once(pieces, saved):
    text, mapping = "".join(pieces), PathMap(saved, saved)
    assert mapping.rewrite(text).replace(ROOT, "") == text
    assert mapping.rewrite(mapping.rewrite(text)) == mapping.rewrite(text)


@pytest.mark.parametrize(
    "text",
    ["https://example.org/data/a", "../data/a", "$HOME/data/a", '"$HOME"/data/a', "${X}/data/a", "/data/ab"],
)
def test_lookalikes_stay(text):
    assert PathMap(["/data/a"], []).rewrite(text) == text


def test_a_list_is_rewritten_but_a_header_is_data():
    text = "##reference=/data/a\n@PG\tCL:/data/a\nliver\t/data/a\r\n"
    assert shown(PathMap(["/data/a"], []).rewrite_list(text)) == text.replace("liver\t", "liver\t/R")


@settings(max_examples=25)
@given(st.lists(any_text | st.sampled_from(["$(id)", "`id`", "*", "", "'", "\n", "\\"]), min_size=1))
def test_a_script_hands_over_any_text_unchanged(words):
    script = f"{ROOT_VARIABLE}=/R; printf '%s\\0' " + " ".join(quoted(w + ROOT + w) for w in words)
    said = os.fsdecode(subprocess.check_output(["sh", "-c", script]))
    assert said.split("\0")[:-1] == [f"{word}/R{word}" for word in words]


@given(st.lists(names | paths, max_size=4), st.integers(0, 2))
def test_a_container_line_survives_an_edit_that_changes_nothing(arguments, depth):
    argv = ("docker", "run", "--entrypoint", "", "-v/a:/b", "image", *arguments)
    for _ in range(depth):
        argv = ("sh", "-c", f"time {shlex.join(argv)} 2> log | wc")
    assert edit_containers(argv, lambda line: line) == argv


def replayed(line, environment=None):
    argv = tuple(shlex.split(line))
    launch = Launch(argv, "/job", environment=environment or {}, container=parse_container(argv, "/job")[0])
    inputs = (InputFile("/ref/a.fa", "listed"), InputFile("/job/x", "listed"))
    incident = Incident(
        "1", "r", "w", "s", "t", 0, Host("h"), "crash", "/job", launches=(launch,), inputs=inputs
    )
    return plan_replay(incident, Path("/nonexistent")).launches[0]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("tool /ref/*.fa /ref//a.fa /ref/a /ref/b.fa", "tool /R/ref/*.fa /R/ref//a.fa /R/ref/a /ref/b.fa"),
        (
            "docker run --name n --cidfile=/job/c -v /job:/job -v /ref:/r:ro -v /etc:/e -w /job i t /job/x",
            "docker run -v /R/job:/job -v /R/ref:/r:ro -v /etc:/e -w /job --rm i t /job/x",
        ),
        (
            "docker run --mount=type=bind,source=/job,target=/job,readonly i t --name n",
            "docker run --mount type=bind,source=/R/job,target=/job,readonly --rm i t --name n",
        ),
        (
            "sh -c 'cat /job/x | docker run --name n -u $(id -u) -v $PWD:/d -v /ref:/r i t /job/x >/job/y'",
            "sh -c \"cat /R/job/x | docker run -u $(id -u) -v $PWD:/d -v '/R/ref:/r' --rm i t /job/x "
            '>/R/job/y"',
        ),
        (
            "apptainer exec -B /ref,/opt i.sif t /ref/a.fa /job/x",
            "apptainer exec -B /R/ref:/ref -B /opt:/opt --bind /R:/R i.sif t /ref/a.fa /R/job/x",
        ),
    ],
)
def test_command_lines(before, after):
    assert list(map(shown, replayed(before).argv)) == shlex.split(after)


def test_variables_move_and_those_of_the_workers_session_go():
    stale = {"TRACEPARENT": "00-1", "TMPDIR": "/gone", "SLURM_JOB_ID": "7", "TOIL_OTEL_ENDPOINT": "local"}
    launch = replayed("tool", {**stale, "HOME": "/job", "FILES": "/job/x:/usr/x", "LC_ALL": "C"})
    assert launch.environment == {"HOME": ROOT + "/job", "FILES": ROOT + "/job/x:/usr/x", "LC_ALL": "C"}


def test_short_options_and_the_clients_own_are_read():
    container, _ = parse_container(shlex.split("docker --context c run -it -v/a:/b -eX=1 image tool"), "/")
    assert (container.image, container.mounts, container.command) == (
        "image",
        (Mount("/a", "/b"),),
        ("tool",),
    )


def test_the_usual_substitutions_do_not_hide_a_container():
    script = "docker run -u $(id -u):$(id -g) -v $(pwd):/data image tool $(pwd)"
    container, _ = parse_container(["sh", "-c", script], "/job")
    assert (container.mounts, container.command) == ((Mount("/job", "/data"),), ("tool", "$(pwd)"))


@pytest.mark.parametrize(
    "line",
    [
        "podman run --replace --env-host -v /a:/b image tool",
        "apptainer exec --cpuset-cpus 0-3 --memory-swap 1G -B /a:/b image tool",
        "docker run -itv /a:/b image tool",
        "docker run -itv/a:/b image tool",
    ],
)
def test_options_with_and_without_a_value_are_told_apart(line):
    container = parse_container(line.split(), "/")[0]
    assert (container.image, container.command, container.mounts) == (
        "image",
        ("tool",),
        (Mount("/a", "/b"),),
    )
