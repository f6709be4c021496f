"""Reads what Nextflow writes into a task's folder before it starts: .command.run and .command.sh.

Nothing in them is run. This also loads on nodes, so it imports little.
"""

import contextlib
import glob
import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from otel_wf.base.quiet_files import as_script, small_content
from otel_wf.base.units import KIB, parse_duration, parse_size
from otel_wf.recording.usage import Request
from otel_wf.redaction.names import looks_scrambled
from otel_wf.redaction.variables import is_kept, kept_patterns
from otel_wf.redaction.workflow_secrets import report_inputs, reported
from otel_wf.shell.command_line import SHELLS, unwrapped
from otel_wf.shell.container_line import RUNTIMES, ContainerLine, Option, parse_container, split_line
from otel_wf.shell.launch import Launch, Stream

SCRIPT_FILE, STDIN_FILE = ".command.sh", ".command.in"
_LONGEST_ARGUMENT = 100_000  # Linux refuses one of 128 KiB.
_LONGEST_FILE = 2**25
_SHARES_A_CORE = 1024
_EXPORT = r"""(?ms)^ *export (\w+)=(?:"(.*?)"|'')$\n?"""
_STAGING = r"(?m)^ *(?:mkdir -p .*? && )?(?:ln|cp)(?: -\w+)* ((?:\\.|\S)+) ((?:\\.|\S)+)$"
# As the executors for Slurm, Grid Engine, LSF and PBS write them.
_CORES = r"(?m)^#(?:SBATCH -c |\$ -pe \S+ |\$ -l slots=|BSUB -n |PBS -l \S*(?:ppn|ncpus)=)(\d+)"
_MEMORY = r"(?mi)^#(?:SBATCH --mem(-per-cpu)?[ =]|\$ -l h_rss=|PBS -l \S*\bmem=)(\d+(?:\.\d+)?[KMGT])"
_TIME = r"(?m)^#(?:SBATCH -t |\$ -l h_rt=|PBS -l walltime=)(\d{1,6}:[0-5]\d:[0-5]\d)$"


class Wrapper(NamedTuple):
    """A task's two scripts. Each property is read from them when it is asked for."""

    folder: str
    text: str
    script: str

    @property
    def name(self) -> str | None:
        found = re.search(r"(?m)^(?:### name: '(.*)'|# NEXTFLOW TASK: (.*))$", self.text)
        return found and (found[1] or found[2])

    @property
    def outputs(self) -> list[str]:
        """List the patterns of the files that the task declares as its outputs."""
        return re.findall(r"(?m)^### - '(.*)'$", self.text)

    @property
    def staged(self) -> dict[str, str]:
        """Give the absolute path of each input, by its name in the task's folder."""
        lines = self._function("nxf_stage")
        if "/.command.stage" in lines:
            lines = _text(self.folder, ".command.stage") or ""
        pairs = ([re.sub(r"\\(.)", r"\1", word) for word in pair] for pair in re.findall(_STAGING, lines))
        return {
            name: os.path.normpath(os.path.join(self.folder, os.path.dirname(name), source))
            for source, name in pairs
            if not name.startswith("/") and ".." not in name.split("/")
        }

    @property
    def request(self) -> Request:
        """Give what was asked of the scheduler, or else of the container's runtime."""
        header, line = self.text.partition("\nset -e\n")[0], self._function("nxf_launch")
        counts = re.findall(_CORES, header) or re.findall(r" --cpus (\d+(?:\.\d+)?) ", line)
        shares = re.findall(r" --cpu-shares (\d+) ", line)
        cores = float(counts[-1]) if counts else int(shares[-1]) / _SHARES_A_CORE if shares else None
        cores = cores or (1.0 if "\n#SBATCH " in header else None)  # One core is not asked for.
        sizes = re.findall(_MEMORY, header) or re.findall(r"(?i) --memory() (\d+[KMGT]) ", line)
        times = re.findall(_TIME, header)
        each_core, size = sizes[-1] if sizes else (None, None)
        return Request(
            cores=cores,
            memory_bytes=size and parse_size(size, KIB) * (int(cores or 1) if each_core else 1),
            walltime_s=parse_duration(times[-1]) if times else None,
        )

    @property
    def image(self) -> str | None:
        if line := self._container_line({}):
            return line.image
        found = re.search(r"(?m)^### container: '(?!null')(.+)'$", self.text)
        return found and found[1]

    @property
    def variables(self) -> dict[str, str]:
        """Give the variables that the pipeline sets, as shell text between double quotes."""
        inside = self._function("nxf_container_env").replace("\\$", "$")
        return dict(re.findall(_EXPORT, inside or self._before_staging()[1]))

    @property
    def program_folders(self) -> list[str]:
        """List the folders that the pipeline adds to PATH."""
        return re.findall(r":(/[^:]+)", self.variables.get("PATH", ""))

    @property
    def helpers(self) -> list[str]:
        """List the pipeline's bin programs that the script names, and what those name or import."""
        folders = [glob.escape(path) for path in self.program_folders if path.endswith("/bin")]
        paths = [path for folder in folders for path in sorted(glob.glob(f"{folder}/*"))]
        used, texts = [], [self.script] if paths else []
        for text in texts:
            imported = (f"{name}.py" for name in re.findall(r"(?:import|from) (\w+)", text))
            names = {*re.findall(r"[\w.+-]+", text), *imported}
            for path in paths:
                if os.path.basename(path) in names and path not in used and os.path.isfile(path):
                    used.append(path)
                    texts.append(as_script(small_content(path)) or "")
        return used

    @property
    def setup(self) -> str:
        """Give the lines of beforeScript, of modules and Conda, and those that fetch secrets."""
        before, after = self._before_staging()
        return re.sub(r"(?m)^ {4}", "", before + re.sub(_EXPORT, "", after)).strip()

    @property
    def command(self) -> tuple[str, ...]:
        return command_of(self.script, os.path.join(self.folder, SCRIPT_FILE))

    def launch(self, cwd: str, environ: Mapping[str, str] | None = None) -> Launch:
        """Say how to start the script alone. Without the task's own ``environ``, it sets that up first."""
        line = self._container_line({**(environ or {}), "NXF_TASK_WORKDIR": cwd, "PWD": cwd})
        environment, preamble = dict(environ or {}), []
        if environ is None and not line and self.setup:
            preamble += ["otel_wf_options=$-; set +u", self.setup, "[[ $otel_wf_options != *u* ]] || set -u"]
        for name, value in self.variables.items() if line or environ is None else ():
            if self._is_plain(name, value):
                preamble.append(f'export {name}="{value}"')
            else:
                environment[name] = value
        argv = _with_preamble(self.command, preamble)
        if line:
            # Bash would become its last program, and a container's first process ignores most signals.
            argv = (*argv[:-1], argv[-1] + "\nexit") if "-c" in self.command else argv
            argv = _running(line, argv, cwd).words()
        container = parse_container(argv, cwd)[0] if line else None
        stdin_path = os.path.join(self.folder, STDIN_FILE)
        stdin = Stream("file", stdin_path) if os.path.isfile(stdin_path) else Stream("null")
        container = container and container._replace(command=self.command)
        return Launch(argv, cwd, None, environment, stdin, container=container)

    def report_secrets(self) -> None:
        """Have every redactor hide those of the secret directive, and those among the env directive's."""
        report_inputs(self.variables)
        for names, path in re.findall(r"<\(grep -w ((?:-e '\w+=\.\*' )+)(.+\.secrets)\)", self.setup):
            for name, value in _secrets_beside(path).items():
                if f"'{name}=" in names:
                    reported.setdefault(value, name)

    def _is_plain(self, name: str, value: str) -> bool:
        """True if a value may stand in the command. One that the script names is as good as part of it."""
        is_named = re.search(rf"\b{name}\b", self.script) and not looks_scrambled(value)
        return bool(is_named) or is_kept(name, value, kept_patterns(os.environ))

    def _function(self, name: str) -> str:
        return self.text.partition(f"\n{name}() {{\n")[2].partition("\n}\n")[0]

    def _before_staging(self) -> tuple[str, str]:
        """Give the user's lines in the main function: those that may use unset variables, and the rest."""
        main = self.text.partition("\nnxf_main() {\n")[2].partition("\n    set +u\n")[2]
        before, _, after = main.rpartition("    [[ $NXF_SCRATCH ]] && ")[0].rpartition("    set -u\n")
        return before, after

    def _container_line(self, environ: Mapping[str, str]) -> ContainerLine | None:
        text = self._function("nxf_launch")
        text = text.replace("$(id -u)", str(os.getuid())).replace("$(id -g)", str(os.getgid()))
        try:
            words = shlex.split(text) if any(runtime in text for runtime in RUNTIMES) else []
        except ValueError:
            return None
        line = next(filter(None, (split_line(words[start:]) for start in range(len(words)))), None)
        return line and line._replace(options=tuple(_filled_in(line.options, environ)))


def read_wrapper(folder: str) -> Wrapper | None:
    text, script = _text(folder, ".command.run"), _text(folder, SCRIPT_FILE)
    return None if text is None or script is None else Wrapper(folder, text, script)


def command_of(script: str, path: str) -> tuple[str, ...]:
    """Give the command that runs the script at ``path``. A shell gets its text, so that it can be read."""
    first = script.partition("\n")[0]
    interpreter = unwrapped(first[2:].split() if first.startswith("#!") else ()) or ("/bin/bash", "-ue")
    is_text = os.path.basename(interpreter[0]) in SHELLS and len(os.fsencode(script)) < _LONGEST_ARGUMENT
    return (*interpreter, "-c", script) if is_text and "\0" not in script else (*interpreter, path)


def _with_preamble(command: tuple[str, ...], lines: list[str]) -> tuple[str, ...]:
    if not lines:
        return command
    if command[-2] == "-c" and os.path.basename(command[0]) == "bash":
        return (*command[:-1], "\n".join((*lines, command[-1])))
    return "/bin/bash", "-c", "\n".join((*lines, shlex.join(command)))


def _running(line: ContainerLine, command: tuple[str, ...], cwd: str) -> ContainerLine:
    """Give the container another command. Nextflow clears Apptainer's environment and enters its folder."""
    added = [] if line.is_docker else [("--cleanenv",), ("--pwd", cwd)]
    if line.value_of("--entrypoint"):
        added, command = [("--entrypoint", command[0])], command[1:]
    kept = (each for each in line.options if each.flag not in ("--entrypoint", "--name"))
    options = (*kept, *(Option(words[0], "".join(words[1:]), words) for words in added))
    return line._replace(options=options, command=command)


def _filled_in(options: tuple[Option, ...], environ: Mapping[str, str]) -> Iterator[Option]:
    """Put in the variables that are known, and leave out each option that needs another."""
    for option in options:
        value, *words = (
            re.sub(r"\$(\w+)|\$\{(\w+)\}", lambda use: environ.get(use[1] or use[2], use[0]), word)
            for word in (option.value, *option.words)
        )
        if "$" not in value:
            yield Option(option.flag, value, tuple(words))


def _secrets_beside(path: str) -> dict[str, str]:
    """Read the run's file of exports. Nextflow removes that as it ends, and the store beside it stays."""
    exports = re.findall(r'(?ms)^export (\w+)="(.+?)"$', os.fsdecode(small_content(path) or b""))
    found = {name: re.sub(r'\\([$`"\\])', r"\1", value) for name, value in exports}
    with contextlib.suppress(ValueError, LookupError, TypeError):
        stored = small_content(os.path.join(os.path.dirname(path), "store.json"))
        found = found or {each["name"]: str(each["value"]) for each in json.loads(stored or b"[]")}
    return found


def _text(folder: str, name: str) -> str | None:
    flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW
    with contextlib.suppress(OSError), open(os.open(os.path.join(folder, name), flags), "rb") as file:
        return os.fsdecode(file.read(_LONGEST_FILE) or b"")
    return None
