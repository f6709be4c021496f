"""Makes a folder read-only for this process and all that it starts, in a mount namespace of its own."""

import ctypes
import os
from pathlib import Path

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _SLAVE = 0x1, 0x20, 0x1000, 0x4000, 0x80000
_KEPT_FLAGS = 0xC0E  # nosuid, nodev, noexec and those for access times, which a user may not drop.


def make_read_only(folder: str) -> bool:
    """Make the folder read-only, or return False where that cannot be. The process must have one thread."""
    library, user, group = ctypes.CDLL(None), os.getuid(), os.getgid()
    if not hasattr(library, "unshare"):
        return False
    if library.unshare(_NEW_MOUNTS):
        if library.unshare(_NEW_MOUNTS | _NEW_USERS):
            return False
        try:
            for name, text in (
                ("setgroups", "deny"),
                ("uid_map", f"{user} {user} 1"),
                ("gid_map", f"{group} {group} 1"),
            ):
                Path("/proc/self", name).write_text(text)
        except OSError:
            return False
    place, kept = os.fsencode(folder), os.statvfs(folder).f_flag & _KEPT_FLAGS
    mounts = (
        (b"/", _RECURSIVE | _SLAVE),
        (place, _BIND | _RECURSIVE),
        (place, _REMOUNT | _BIND | _READ_ONLY | kept),
    )
    return not any(
        library.mount(place, target, None, ctypes.c_ulong(flags), None) for target, flags in mounts
    )
