"""Finds the lines of stderr that a program writes only as it gives up.

A command that has passed is judged by these, so each pattern must be one that a healthy run does not print.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

_SIGNALS = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
    "Floating point exception": "SIGFPE",
    "Killed": "SIGKILL",
    "File size limit exceeded": "SIGXFSZ",
    "CPU time limit exceeded": "SIGXCPU",
}
_SHELL = r"\S+: (?:eval: )?(?:line )?\d+: "
_FILTERS = (
    r"(?:\S*/)?(?:cat|cut|sort|uniq|join|comm|paste|tee|head|tail|wc|tr|split|cp|mv|dd|sed|[gm]?awk|[ef]?grep|tar"
    r"|gzip|gunzip|zcat|pigz|bzip2|bunzip2|bzcat|xz|xzcat|zstd|unzip|md5sum|sha\d+sum|base64|jq|rsync)"
)
_COMPLAINT = (
    r"no such file|denied|cannot|can't|could ?n[o']t|unable to|fail|error|unexpected end|not in \w+ format"
    r"|invalid|unrecogni[sz]ed|unknown|corrupt|truncated|premature|no space|is a directory|is not sorted"
    r"|not recognized|unterminated|unmatched|ends unexpectedly|too many|not an? \w+ (?:file|archive)"
    r"|does not look like|only works|missing"
)
_NOT_STARTED = r"command not found|not found|No such file or directory|Permission denied|ambiguous redirect"
_FROM_THE_TOP = r"Traceback \(most recent call last\):\n.* in (?:<module>|_run_module_as_main)\n"
_BWAS_PARTS = r"mem_sam_pe|bwa_\w+|bns_\w+|gzread|gzclose|fread|fwrite|fputs|kseq_\w+"
# Each with the language whose runtime writes it, if there is one. The group, if any, is the line to quote.
_CERTAIN = (
    (
        rf"(?:{_SHELL})? *(?:\d+ )?(?:{'|'.join(_SIGNALS)})(?: +\(core dumped\))?(?: {{2,}}.*| (?<=\) ).*)?$",
        None,
    ),
    (rf"{_SHELL}(?:.*: (?:{_NOT_STARTED})$|cannot (?:open|create) .*)", None),
    (rf"{_FROM_THE_TOP}(?:[ \t].*\n)*(\w.*)", "python"),
    (r'  File ".*", line \d+\n(?: .*\n)*((?:Syntax|Indentation)Error.*)', "python"),
    (r"\S*python[\d.]*: can't open file .*", "python"),
    (r'Exception in thread "main" .*|A USER ERROR has occurred.*', "java"),
    (r"Error: (?:Unable to access jarfile|Could not find or load main class).*", "java"),
    (r"(Error.*)\n(?:(?!Error).*\n){0,30}?Execution halted", "R"),
    (
        r"Can't locate \S+ in @INC.*|Died at .*|Execution of .* aborted due to .*|Can't open perl script .*",
        "perl",
    ),
    (r"(\w*Error\b.*)\n(?:(?!\w*Error\b).*\n){0,40}?Node\.js v", "node"),
    (r"terminate called .*|panic: .*|thread 'main'.* panicked at .*|\S+: .*Assertion .* failed\.", None),
    (
        r"\S+: error while loading shared libraries: .*|curl: \(\d+\) .*|\(ERR\): .*|EXITING because of .*",
        None,
    ),
    # htslib carries on without an index, and says so as an error.
    (r"\[E::(?!idx_find_and_load|hts_idx_load)\w+\] .*", None),
    (rf"(?:samtools \w+:|\[(?:main_samview|bam_\w+|faidx|bgzip|tabix)\]) (?i:.*(?:{_COMPLAINT}).*)", None),
    (rf"\[(?:{_BWAS_PARTS})\] (?i:.*(?:fail|error|different|unexpected|no space).*)", None),
    (r"Failed to (?:read from|open):? .*|\[\w+\.c:\d+ \w+\] (?:Error|Could not).*", None),
    (rf"{_FILTERS}: (?i:.*(?:{_COMPLAINT}).*)|\S+: error: .*", None),
)
# Programs survive many of these, so one counts only as the last thing that its writer said.
_LAST_WORDS = r"(?:\[?(?:ERROR|Error|FATAL|Fatal|fatal)(?: error| ERROR)?(?:\]:?|:| -)) .*"
_GOES_ON = (
    r"(?i)warn|(?<!-- )(?<!to )ignor|retry|retried|trying|continu|skipp|fall(?:ing)? ?back|instead"
    r"|broken ?pipe|SIGPIPE|StatusLogger|preserv|non-?fatal"
)
_WRITTEN_BY_OTHERS = rf"{_FILTERS}:|samtools \w+:|\[(?:[EWM]::|main|bam_)|\+ |Writing to |Merging |Done$"


class FatalLine(NamedTuple):
    text: str
    language: str | None = None  # Whose runtime ended the program with it.

    @property
    def signal(self) -> str | None:
        """Name the signal, if this is a shell's report of a program's death."""
        return next((_SIGNALS[s] for s in _SIGNALS if re.match(rf"(?:.*\d+:)? *\d* ?{s}", self.text)), None)


def fatal_lines(stderr: str) -> Iterator[FatalLine]:
    """Yield them in the order in which they were written."""
    text, found = re.sub(r"\x1b\[[\d;]*m", "", stderr).replace("\r", "\n"), []
    text = "\n".join(line[:600] for line in text.split("\n"))  # Some patterns take quadratic time.
    for pattern, language in (*_CERTAIN, (_LAST_WORDS, None)):
        for match in re.finditer(f"(?m)^(?:{pattern})", text):
            line, later = next(filter(None, match.groups()), match[0]), text[match.end() :].split("\n")[1:]
            is_weak = pattern is _LAST_WORDS or language == "python"
            if re.search(_GOES_ON, " ".join([_without_paths(line), *later[:is_weak]])):
                continue
            if pattern is not _LAST_WORDS or all(
                re.match(_WRITTEN_BY_OTHERS, each) for each in later if each
            ):
                found.append((match.start(), FatalLine(line, language)))
    return (line for _, line in sorted(found, key=lambda pair: pair[0]))


def _without_paths(line: str) -> str:
    return re.sub(r"\S*/\S*", "", line)
