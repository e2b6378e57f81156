"""The bubblewrap command: all that the code can see is listed here."""

import sys
import sysconfig
from pathlib import Path

FOLDER_BYTES = 16 * 2**20

_SYSTEM_LIBRARIES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache")


def command(bubblewrap: str, filter_descriptor: int, script: str) -> list[str]:
    python = str(Path(getattr(sys, "_base_executable", sys.executable)).resolve())
    libraries = [sysconfig.get_path("stdlib"), sysconfig.get_config_var("LIBDIR")]
    own = [python, *(str(Path(each).resolve()) for each in libraries if each)]
    visible = dict.fromkeys([*_SYSTEM_LIBRARIES, *own, *filter(None, libraries)])
    return [
        bubblewrap,
        *("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"),
        *(flag for path in visible for flag in ("--ro-bind-try", path, path)),
        *("--dev", "/dev", "--remount-ro", "/dev"),
        *("--size", str(FOLDER_BYTES), "--tmpfs", "/tmp", "--chdir", "/tmp"),
        *("--remount-ro", "/"),
        *("--seccomp", str(filter_descriptor)),
        # With -S the standard library is all that it can import.
        *(python, "-S", "-P", "-B", "-u", "-X", "utf8", "-c", script),
    ]
