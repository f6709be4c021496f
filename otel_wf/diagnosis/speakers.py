"""Tells which of a command's programs wrote a line of its stderr."""

import re
from collections.abc import Sequence

from otel_wf.diagnosis.stderr import Statement
from otel_wf.shell.command_line import program_name
from otel_wf.shell.suspects import Suspect

# These next to never fail on files that exist.
SURE = frozenset(
    "cat cut date echo head mkdir printf rm seq sleep sort tail tee touch tr uniq wc yes".split()  # noqa: SIM905
)
_HTSLIB = frozenset({"samtools", "bcftools", "tabix", "bgzip"})
# These never fail in silence, and begin what they say with their name.
SIGNING = SURE | frozenset(
    "awk basename bgzip bzcat bzip2 chmod comm cp dd egrep find gawk grep gunzip gzip join jq ln ls mawk "  # noqa: SIM905
    "mktemp mv paste sed split tar unzip xz xzcat zcat zgrep zstd zstdcat".split()
)
NEVER_SILENT = SIGNING | _HTSLIB | {"bwa"}
_SIGNS_AS = {
    "zcat": "gzip",
    "gunzip": "gzip",
    "zgrep": "gzip",
    "xzcat": "xz",
    "awk": "[gm]?awk",
    "egrep": "grep",
}
_RUNS = {
    "python": r"python[\d.]*|.*\.py",
    "java": r"java|gatk|picard",
    "R": r"R|Rscript|.*\.[Rr]",
    "perl": r"perl|.*\.pl",
    "node": r"node(?:js)?|.*\.js",
}
_HTSLIBS_LINE = r"\[[EW]::(?:hts|sam|bam|bcf|vcf|bgzf|tbx|fai|cram|idx|get_intv|aux|parse_cigar)"
_TAGS = {
    "samtools": r"\[(?:main_samview|bam_|faidx|mpileup)",
    "bwa": r"\[(?:[EWM]::)?(?:bw[at]_|mem_|main_mem|bseq_|bns_)",
}
SHELLS_LINE = r"(?:\S*/)?(?:ba|da|a|z)?sh: (?:-c: )?(?:line )?(?:\d+: )?"


def speakers(statement: Statement, suspects: Sequence[Suspect]) -> list[str]:
    """Those that may have. A shell's complaint about a program counts as that program's."""
    words, text = list(dict.fromkeys(each.program for each in suspects)), statement.text
    if statement.language:
        fitting = [word for word in words if re.fullmatch(_RUNS[statement.language], program_name(word))]
        return fitting or [word for word in words if program_name(word) not in NEVER_SILENT]
    if signed := [word for word in words if _is_signed(text, program_name(word))]:
        return signed
    phrases = re.findall(r"[A-Za-z]+(?: [A-Za-z]+){2}", text)
    if quoting := [each.program for each in suspects if any(p in " ".join(each.words) for p in phrases)]:
        return list(dict.fromkeys(quoting))  # Its own script holds the message, as with awk.
    if re.match(_HTSLIBS_LINE, text):
        fitting = [word for word in words if program_name(word) in _HTSLIB]
    else:
        fitting = [word for word in words if program_name(word) not in NEVER_SILENT]
    fitting = fitting or [word for word in words if program_name(word) not in SIGNING]
    named = [each.program for each in suspects if each.program in fitting and _names_a_file_of(text, each)]
    return list(dict.fromkeys(named)) or fitting


def is_surely_by(statement: Statement, name: str) -> bool:
    if statement.language:
        return bool(re.fullmatch(_RUNS[statement.language], name))
    return _is_signed(statement.text, name) or (
        name in _HTSLIB and bool(re.match(_HTSLIBS_LINE, statement.text))
    )


def _is_signed(text: str, name: str) -> bool:
    names = f"{re.escape(name)}|{_SIGNS_AS.get(name, '$^')}"
    signature = rf"(?:{SHELLS_LINE})?(?:\S*/)?\[?(?:{names})(?:\]| [\w-]+[:\]]|:)"
    return bool(re.match(signature, text) or re.match(_TAGS.get(name, "$^"), text))


def _names_a_file_of(text: str, suspect: Suspect) -> bool:
    return any(re.search(r"\w\.\w", word) and word in text for word in suspect.words[1:])
