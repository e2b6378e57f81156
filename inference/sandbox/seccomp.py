"""A seccomp filter against what resource limits and namespaces do not bound."""

import platform
import struct

# System calls by their numbers on x86-64 and on ARM64, which lacks some.
_REFUSED = {
    # The limit on processes does not bind root, so there may be no second process or thread.
    "clone": (56, 220),
    "fork": (57, None),
    "vfork": (58, None),
    "clone3": (435, 435),
    # These hold memory outside the process's limit.
    "shmget": (29, 194),
    "semget": (64, 190),
    "msgget": (68, 186),
    "mq_open": (240, 180),
    "memfd_create": (319, 279),
    "memfd_secret": (447, 447),
    # Some families of socket reach past a network namespace.
    "socket": (41, 198),
    "io_uring_setup": (425, 425),
    # These open up more of the kernel.
    "ptrace": (101, 117),
    "mount": (165, 40),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "unshare": (272, 97),
    "perf_event_open": (298, 241),
    "setns": (308, 268),
    "bpf": (321, 280),
    "userfaultfd": (323, 282),
}
# Its column above, and the kernel's name for it.
_PROCESSORS = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_ALLOW, _NOT_PERMITTED, _KILL = 0x7FFF0000, 0x00050001, 0x80000000
_CALL_AT, _PROCESSOR_AT = 0, 4
# From here up, the same calls have second numbers.
_X32_CALLS = 0x40000000


def is_supported() -> bool:
    return platform.system() == "Linux" and platform.machine() in _PROCESSORS


def program() -> bytes:
    """Return classic BPF. A test names how many instructions to skip if true, and if false."""
    column, processor = _PROCESSORS[platform.machine()]
    calls = [number for row in _REFUSED.values() if (number := row[column])]
    tests = [(_IF_AT_LEAST, _X32_CALLS), *((_IF_EQUAL, number) for number in calls)]
    instructions = [
        (_LOAD, 0, 0, _PROCESSOR_AT),
        (_IF_EQUAL, 1, 0, processor),
        (_RETURN, 0, 0, _KILL),
        (_LOAD, 0, 0, _CALL_AT),
        *((test, len(tests) - at, 0, number) for at, (test, number) in enumerate(tests)),
        (_RETURN, 0, 0, _ALLOW),
        (_RETURN, 0, 0, _NOT_PERMITTED),
    ]
    return b"".join(struct.pack("=HBBI", *each) for each in instructions)
