"""Why a tool failed, from the lines that state its fault. A reason is one row; the first that fits wins."""

import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from otel_wf.base.units import MIB, format_size, parse_size
from otel_wf.diagnosis.facts import Facts
from otel_wf.diagnosis.failed_stage import GREPS
from otel_wf.diagnosis.phrases import out_of_memory
from otel_wf.diagnosis.stderr import own_lines

TRUNCATED_INPUT = "truncated_input"
MISSING_INPUT, MISSING_PROGRAM, _ALLOCATION_FAILED = "missing_input", "missing_program", "allocation_failed"
ALLOCATION_WORDS = (
    r"(?i)(?:can ?not|couldn't|could not|unable to|failed to) allocate|out.?of.?memory(?!error)"
    r"|memory exhausted"
    r"|memory allocation (?:of \d+ bytes )?failed|(?:m|c|re)alloc(?:\(\))?:? failed"
    r"|CU\w+_ALLOC_FAILED|OOM when allocating"
)
_HEAPS_SHARE = 0.75  # Of the request. The runtime needs the rest for itself.
_HEAP_FLAG = r"(-Xmx|--max[-_]old[-_]space[-_]size=)(\d+)([kKmMgGtT]?)"
_LAST_LINES = 12
_ON_A_GPU = r"(?<![/\w.-])(?:cuda|cupy|hip(?=_|[A-Z]|\W)|gpu\b(?!/))"
_TEMPORARY_FOLDER = r"""(?i)(?:te?mp[-_.]?dir(?:ectory)?[= ]|\bsort\b[^|;&]* -T ?)['"]?(/[^\s'";|&]+)"""
_ABOUT_CONTENT = (
    r"(?i)format|magic|header|pars(?:e|ing)|decod|token|corrupt|malformed|file type|unexpected (?:end|char)"
    r"|not (?:an?|in|look like)\b|truncated|EOF"
)
_FETCH_AGAIN = "Make or fetch it again; running only this task again will not help."
_PUT_THE_RIGHT_ONE = "An input is not what its name says. Put the right file in its place."
_INSTALL = "It could not start {}. Install that where the job runs, or add its folder to PATH."
_NEW_TMPDIR = (
    "It could make no temporary file. Point TMPDIR, or the tool's own option if one is given, at a "
    "folder that exists on the node and can be written."
)


class Reason(NamedTuple):
    name: str
    said: str  # Its groups fill the advice in.
    advice: str | Callable[[Facts], str]
    unless: str = "$^"  # Anywhere in the last lines.
    needs: str = ""  # Likewise.


class Finding(NamedTuple):
    reason: str | None
    advice: str  # It replaces the cause's.
    evidence: str | None = None
    asks_for_memory: bool = False  # The cause's larger request still holds.


def _raise_the_heap(facts: Facts) -> str:
    flags = re.findall(_HEAP_FLAG, " ".join((*facts.arguments, facts.heap_options or "")))
    is_node, request = any("JavaScript" in line for line in facts.said), facts.requested_memory_bytes or 0
    spelling = "--max-old-space-size={}" if is_node else "-Xmx{}m"
    had = parse_size(flags[-1][1] + (flags[-1][2] or ("m" if is_node else "")), kilo=1024) if flags else 0
    wanted = max(2 * (had or max(facts.peak_rss_bytes or 0, 512 * MIB)), int(_HEAPS_SHARE * request))
    flag = spelling.format(math.ceil(wanted / MIB))
    change = f"Raise {''.join(flags[-1])} to {flag}" if flags else f"Give it a larger heap, with {flag}"
    if not request:
        return f"{change}."
    if wanted <= _HEAPS_SHARE * request:
        return f"{change}. That fits the memory request, which can stay."
    return f"{change}, and ask for {format_size(math.ceil(wanted / _HEAPS_SHARE))} to hold it."


def _allow_the_allocation(facts: Facts) -> str:
    return f"{out_of_memory(facts, ()).advice} If it asked for an absurd size, suspect its input instead."


_REASONS = (
    Reason(
        "bad_interpreter",
        r"Windows line ends|\\r.?: (?:command not found|No such|not found)|(?:\^M|\r): bad interpreter"
        r"|\$'[^']*\\r'|\r: (?:invalid option|not found)",
        r"Save the script with Unix line ends: sed -i 's/\r$//' SCRIPT.",
    ),
    Reason(
        "bad_interpreter",
        r"names the interpreter (.+), which|(\S+): bad interpreter",
        "Point the script's first line at an interpreter that the node has, in place of {}.",
    ),
    Reason(
        "not_executable",
        r"^(.+) may not be executed",
        "Allow it with chmod +x {}, or start it through its interpreter.",
    ),
    Reason(
        "missing_library",
        r"version .((?:GLIBC|CXXABI)\w*_[\d.]+). not found",
        "It was built for a newer system, with {}. Build it on this one, or run it in a container.",
    ),
    Reason(
        "missing_library",
        r"([^\s:]+): cannot open shared object file|Error loading shared library ([^\s:]+)"
        r"|no (\S+) in java\.library",
        "Load the module that has {}, or add its folder to LD_LIBRARY_PATH.",
    ),
    Reason(
        "missing_module",
        r"No module named '?([\w.]+)|install the ([\w:]+) module|(\S+) in @INC(?! \(you may)"
        r"|could not find (?:these )?packages?:? ([\w.]+(?:, [\w.]+)*)"
        r"|The packages? .([\w.]+).* (?:is|are) required"
        r"|no package called .([\w.]+)|Cannot find (?:module|package) '([^./][^']*)'"
        r"|(?:ClassNotFoundException|NoClassDefFoundError): ([\w./$]+)",
        "Install {} for the interpreter that the job uses, or activate the environment that has it.",
    ),
    Reason(
        "gpu_memory",
        rf"(?i){_ON_A_GPU}.*out.?of.?memory|out.of.memory.*{_ON_A_GPU}|cudaErrorMemoryAllocation|CU\w+_ALLOC_FAILED"
        r"|OOM when allocating tensor.*GPU",
        "The GPU's memory ran out, not the node's. Use a smaller batch or a larger GPU; the memory request "
        "can stay.",
    ),
    Reason("heap_limit", r"Java heap space|GC overhead limit|JavaScript heap out of memory", _raise_the_heap),
    Reason(
        _ALLOCATION_FAILED, f"{ALLOCATION_WORDS}|bad_alloc|MemoryError", _allow_the_allocation, "OutOfMemory"
    ),
    Reason(
        "open_files",
        r"(?i)too many open files|EMFILE",
        "Raise the limit before the command, with ulimit -n $(ulimit -Hn), or give it fewer files at once.",
    ),
    Reason(
        "stale_handle",
        r"(?i)stale (?:NFS )?file handle",
        "Another host replaced or removed a file while it was open. Run it again, and keep other jobs off "
        "that file.",
    ),
    Reason(
        "quota",
        r"(?i)disk quota exceeded",
        "Your quota of bytes or files is spent, though the disk may have room. Delete files there, or write "
        "elsewhere.",
    ),
    Reason(
        "temporary_folder",
        r"(?i)mktemp: failed to create|No usable temporary directory|cannot create 'R_TempDir'"
        r"|(?:cannot|can't|could ?n[o']t|failed to|unable to) (?:create|make|open) "
        r"(?:a )?te?mp(?:orary)? ?(?:file|dir)"
        r"|\$?TMPDIR\b.*(?:does not exist|not writ[e]?able|no such)",
        _NEW_TMPDIR,
    ),
    Reason(
        MISSING_PROGRAM,
        r"""Cannot run program "([^"]+)"(?::| \(.*\):) error=2|Can't exec "([^"]+)": No such"""
        r"|spawn(?:Sync)? (\S+) ENOENT|sh: \d+: (\S+): not found"
        r"""|exec: \\?"([^"\\]+)\\?": (?:executable file not found|stat )|(\S+): command not found"""
        r"|(?:cannot run|failed to run command|execvp?e?(?:\(\))?:?) \W?([\w./+-]+)\W*: No such",
        _INSTALL,
    ),
    Reason(
        MISSING_PROGRAM, r"FileNotFoundError: .*: '(.+)'", _INSTALL, unless="cwd=", needs="in _execute_child"
    ),
    Reason(
        "image_pull",
        r"(?i)pull access denied|manifest (?:for \S+ not found|unknown)|toomanyrequests|no such image"
        r"|unable to (?:find image|handle docker://)|failed to (?:pull|resolve reference)|ImageNotFound"
        r"|(?:docker|podman|singularity|apptainer)\W+pull\b.*non-zero",
        "Check the image's name and tag, and pull it once from a host that reaches its registry.",
    ),
    Reason(
        "missing_index",
        r"fail to locate the index",
        "Make it with `bwa index REFERENCE`, and give its files to the task beside the reference.",
    ),
    Reason(
        "missing_index",
        r"(?i)(?:could not|couldn't|cannot|can't|failed to|unable to) (?:load|open|find|locate|read)\b"
        r".{0,20}\bindex\b(?!\.)|only works for indexed|(?:is|are) not indexed|(?:requires?|without) an index"
        r"|\bindex(?: file)? .{0,80}(?:not found|does not exist|is required|is missing)"
        r"|\.(?:[bfc]r?ai|tbi|csi|dict)\b.{0,20}(?:does not exist|no such file)"
        r"|no such file.{0,200}\.(?:[bf]ai|tbi)\b",
        "Index the file (samtools index or faidx, bcftools index, tabix), and give the index to the task "
        "beside it.",
        unless=r"fai_build3?\w*\] (?:Failed to open|Different|Format)",
    ),
    Reason(
        "unsorted_input",
        r"(?i)unsorted (?:positions|input|file)|not (?:(?:coordinate|position|properly)[- ])?sorted"
        r"|out.of.order|blocks not continuous|not in sorted order|: disorder:|must be (?:\w+ )?sorted"
        r"|Coordinate sorted, require grouped|NO_COOR reads not in a single block",
        "Sort the input first, in the order that the tool expects (samtools sort, bcftools sort, or sort).",
    ),
    Reason(
        TRUNCATED_INPUT,
        r"(?i)unexpected end of (?:file|input|zlib|gzip|stream)|EOF marker|premature (?:end|EOF)|short read"
        r"|\btruncated\b|ended before the end-of-stream|Unexpected EOF in archive|file ends unexpectedly",
        f"An input ends too early. {_FETCH_AGAIN}",
        unless=r"sam_parse|parse_cigar|aux_parse|[Pp]arse error|[Ss]yntax ?[Ee]rror",
    ),
    Reason(
        MISSING_INPUT,
        r"(?i)no such file|FileNotFoundException|NoSuchFileException|ENOENT|Missing input files"
        r"|(?:file|input|path)\b.{0,200}(?:does(?: not|n't) exist|not found)|unable to access jarfile"
        r"|Missing required (?:secondary|input)|could not find (?:file|.{0,300} at any of)|"
        r"^SystemExit: .*required",
        "Check the path, and that the file is an input of this task or step, so that it is there in time.",
        unless=r"(?i)(?:cannot|can't|could not|failed to|unable to) (?:create|write|touch)|for writing|: cd: "
        r"|output (?:file|dir|fo)|open\(.*, *['\"][wax]b?['\"]|FileOutputStream|Cannot run program"
        r"|in _exec(?:ute_child|vpe)|In file\(.*\"[wa]",
    ),
)


def reason_for(facts: Facts) -> Finding | None:
    """Give the reason that the command's words state, corrected by what is known of its files and limits."""
    said, command = "\n".join(facts.said) or facts.last_line or "", " ".join(facts.arguments)
    found = _stated(facts)
    reason = found and found.reason
    if reason in (None, MISSING_INPUT, "temporary_folder"):
        if (absent := facts.absent_tmpdir) and (absent in said or reason == "temporary_folder"):
            evidence = f"TMPDIR is {absent}, which is no folder on {facts.host}."
            return Finding("temporary_folder", _NEW_TMPDIR, evidence)
        if reason and any(folder in said for folder in re.findall(_TEMPORARY_FOLDER, command)):
            return Finding("temporary_folder", _NEW_TMPDIR)
    if reason in (None, TRUNCATED_INPUT):
        if _complains_of(facts.wrong_inputs, said):
            return Finding("wrong_input", _PUT_THE_RIGHT_ONE)
        if _complains_of(facts.truncated_inputs, said):
            return Finding(TRUNCATED_INPUT, f"An input ends too early. {_FETCH_AGAIN}")
        if reason is None and _complains_of(facts.empty_inputs, said):
            return Finding(None, f"An input is empty. {_FETCH_AGAIN}")
        if facts.starved and facts.program != facts.starved[0]:
            return None  # What ended too early is the output of the stage before.
    if reason == _ALLOCATION_FAILED and (limit := re.search(r"\bulimit +-[SH]?[vd] +\d+", command)):
        return Finding(_ALLOCATION_FAILED, f"Raise or remove `{limit[0]}`, under which it ran.")
    if reason is None and facts.program in GREPS and facts.exit_code == 1 and not facts.said:
        advice = (
            "If finding nothing is fine here, write { grep ... || test $? = 1; }. Otherwise check its input."
        )
        return Finding("no_match", advice, "That is how grep says that no line matched.")
    return None if reason == MISSING_INPUT and _names_an_output(facts) else found


def _stated(facts: Facts) -> Finding | None:
    ending = "\n".join(own_lines(facts.stderr)[-_LAST_LINES:] or (facts.stack_trace or "").splitlines()[-4:])
    lines = list(filter(None, (facts.program_fault, *facts.said)))
    for reason in _REASONS:
        found = next(filter(None, (re.search(reason.said, line) for line in lines)), None)
        if found and re.search(reason.needs, ending) and not re.search(reason.unless, ending):
            filled = next(filter(None, found.groups()), "")
            advice = reason.advice(facts) if callable(reason.advice) else reason.advice.format(filled)
            return Finding(reason.name, advice, asks_for_memory=reason.name == _ALLOCATION_FAILED)
    return None


def _complains_of(inputs: Sequence[str], said: str) -> bool:
    """True if the error names one of these inputs, or is about some file's content."""
    names = [each.partition("\t")[0].rpartition("/")[2] for each in inputs]
    return bool(names and (any(name in said for name in names) or re.search(_ABOUT_CONTENT, said)))


def outputs_in(command: str) -> list[str]:
    """List the words of a command that name what it writes."""
    outputs = re.findall(r"(?:>|\s-o|\s--out\S*?|\btee)[ =]+['\"]?([^\s'\";|&]+)", command)
    return outputs + re.findall(r"""open\(\W+([^'"\\]+)\W+[wax]b?\\?['"]""", command)


def _names_an_output(facts: Facts) -> bool:
    """True if the missing file is an output, whose missing folder gives the same words as an input."""
    outputs = [path for path in outputs_in(" ".join(facts.arguments)) if "/" in path]
    return any(path in line for line in facts.said for path in outputs)
