"""Becomes its arguments, under a seccomp filter that refuses pidfd_getfd."""

import ctypes
import errno
import os
import struct
import sys

NO_NEW_PRIVILEGES, SET_SECCOMP, FILTER = 38, 22, 2
LOAD, IF_EQUAL, RETURN = 0x20, 0x15, 0x06
STEPS = [
    (LOAD, 0, 0, 0),
    (IF_EQUAL, 0, 1, 438),
    (RETURN, 0, 0, 0x50000 | errno.EPERM),
    (RETURN, 0, 0, 0x7FFF0000),
]

if __name__ == "__main__":
    steps = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in STEPS))
    program, prctl = struct.pack("HP", len(STEPS), ctypes.addressof(steps)), ctypes.CDLL(None).prctl
    assert prctl(NO_NEW_PRIVILEGES, 1, 0, 0, 0) == prctl(SET_SECCOMP, FILTER, program, 0, 0) == 0
    os.execv(sys.argv[1], sys.argv[1:])
