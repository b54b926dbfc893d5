"""Brings loopback up in a new network namespace, and runs a command there. As its first process, it reaps orphans."""

import fcntl
import os
import socket
import struct
import sys

SET_INTERFACE_FLAGS, UP_AND_RUNNING = 0x8914, 0x41

with socket.socket() as handle:
    fcntl.ioctl(handle, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP_AND_RUNNING))

command = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ)
while (ended := os.wait())[0] != command:
    pass
sys.exit(os.waitstatus_to_exitcode(ended[1]))
