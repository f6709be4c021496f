"""Chooses the environment values that an incident keeps. All others may be secrets, whatever their names."""

import fnmatch
import re
from collections.abc import Mapping, Sequence

_KNOWN_NAMES = (
    r"\w*(?:PATH|HOME|PREFIX|THREADS)|LANG(?:UAGE)?|LC_\w+|TZ|TERM|SHELL|USER|LOGNAME|HOSTNAME|POSIXLY_CORRECT"
    r"|(?:OMP|KMP|MKL|OPENBLAS|MALLOC|CUDA|NVIDIA|LD|R_LIBS|PERL5LIB|PYTHON|GLIBC_TUNABLES|ASAN|UBSAN)(?:_[A-Z_]+)?"
    r"|PYTHON[A-Z]+"
    r"|_?JAVA_\w*OPT\w+|CONDA_DEFAULT_ENV|LOADEDMODULES|(?:C|CXX|CPP|LD|MAKE)FLAGS|CC|CXX|BASH_FUNC_.*"
    r"|(?:APPTAINER|SINGULARITY)_BIND|SLURM_(?:JOB_(?:PARTITION|NAME|NODELIST)|CLUSTER_NAME)"
)
_PATH = r"(?:\.{1,2}|~)?/(?:[^:\n=?]*)"
# A generated key may begin with a slash too.
_KEY_LIKE = r"/[A-Za-z0-9+/]{30,}"
_NUMBER_OR_SWITCH = r"(?i)-?\d{1,5}(?:\.\d{1,3})?(?:[kmgt]i?b?)?|true|false|yes|no|on|off|"


def kept_patterns(environ: Mapping[str, str]) -> list[str]:
    """Return the user's own patterns for the names of variables to keep."""
    return environ.get("OTEL_WF_KEEP_ENV", "").replace(",", " ").split()


def is_kept(name: str, value: str, also: Sequence[str]) -> bool:
    """True if the variable is known to be harmless, or its name fits one of the patterns in ``also``."""
    name = re.sub(r"^(?:APPTAINER|SINGULARITY)ENV_", "", name)
    if re.fullmatch(_KNOWN_NAMES, name) or any(fnmatch.fnmatchcase(name, pattern) for pattern in also):
        return True
    parts = [part for part in value.split(":") if part]
    are_paths = all(re.fullmatch(_PATH, part) and not re.fullmatch(_KEY_LIKE, part) for part in parts)
    return are_paths or bool(re.fullmatch(_NUMBER_OR_SWITCH, value))
