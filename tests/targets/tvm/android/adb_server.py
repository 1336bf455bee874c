"""Stands in for adb's server and one device, for the real adb client to talk to.

The device's files are a folder, and its programs run under qemu.
"""

import contextlib
import os
import re
import shlex
import socket
import socketserver
import struct
import subprocess
import threading
from dataclasses import dataclass
from pathlib import Path

STDIN, STDOUT, STDERR, EXIT = range(4)  # the packets of the shell protocol


@dataclass(frozen=True)
class Device:
    serial: str
    properties: dict[str, str]
    storage: Path
    launcher: list[str]

    def local(self, word):
        return word.replace("/data/local/tmp", str(self.storage))

    def command(self, line):
        match [self.local(word) for word in shlex.split(line)]:
            case ["getprop", name]:
                return ["echo", self.properties[name]]
            case ["mkdir" | "chmod" | "rm", *_, path] as words if self.holds(path):
                return words
            case [program, *rest] if self.holds(program) and os.access(program, os.X_OK):
                return [*self.launcher, program, *rest]
        return ["false"]

    def holds(self, path):
        return self.storage in Path(path).parents


@contextlib.contextmanager
def serving(device):
    """Yields the variables that point adb here.

    adb starts a server of its own, which looks for devices, if none answers at `localhost`, or if
    one has another version. It never does for an address in digits, and this one has its version.
    """
    said = subprocess.check_output(["adb", "version"], text=True)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Connection) as server:
        server.daemon_threads, server.device = True, device
        server.version = int(re.search(r"version 1\.0\.(\d+)", said)[1])
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            address = f"tcp:127.0.0.1:{server.server_address[1]}"
            yield {"ADB_SERVER_SOCKET": address, "ADB_MDNS": "0", "ADB_EMU": "0"}
        finally:
            server.shutdown()


class _Connection(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        device, request = self.server.device, self.next_request()
        if request == "host:version":
            return self.reply(b"OKAY", f"{self.server.version:04x}")
        found = re.fullmatch(r"host-serial:(.*):features|host:tport:serial:(.*)", request)
        if (serial := found[1] or found[2]) != device.serial:
            return self.reply(b"FAIL", f"device '{serial}' not found")
        if found[1]:
            return self.reply(b"OKAY", "shell_v2")
        self.wfile.write(b"OKAY" + struct.pack("<Q", 1))
        service, _, line = self.next_request().partition(":")
        self.wfile.write(b"OKAY")
        if service == "sync":
            return self.receive_files()
        assert service.startswith("shell,v2") and service.endswith(",raw"), service
        return self.run(device.command(line))

    def next_request(self):
        return self.rfile.read(int(self.rfile.read(4), 16)).decode()

    def reply(self, status, text):
        self.wfile.write(status + f"{len(text):04x}{text}".encode())

    def receive_files(self):
        path, content = None, b""
        while (head := struct.unpack("<4sI", self.rfile.read(8)))[0] != b"QUIT":
            kind, size = head
            if kind == b"DONE":  # its number is a time
                Path(self.server.device.local(path)).write_bytes(content)
                self.wfile.write(b"OKAY" + bytes(4))
                continue
            data = self.rfile.read(size)
            if kind == b"STAT":
                self.wfile.write(b"STAT" + bytes(12))  # there is no such file
            elif kind == b"SEND":
                path, content = data.decode().rpartition(",")[0], b""
            else:
                content += data

    def run(self, command):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.lock = threading.Lock()
        with subprocess.Popen(command, bufsize=0, **pipes) as process:
            feeding = threading.Thread(target=self.feed, args=(process.stdin,), daemon=True)
            errors = threading.Thread(target=self.forward, args=(STDERR, process.stderr))
            feeding.start()
            errors.start()
            self.forward(STDOUT, process.stdout)
            errors.join()
            self.send(EXIT, bytes([process.wait() % 256]))
        with contextlib.suppress(OSError):
            self.request.shutdown(socket.SHUT_WR)
        feeding.join()

    def feed(self, stdin):
        with contextlib.suppress(OSError, ValueError, struct.error), stdin:
            while (head := struct.unpack("<BI", self.rfile.read(5)))[0] == STDIN:
                stdin.write(self.rfile.read(head[1]))

    def forward(self, kind, stream):
        while data := stream.read(1 << 16):
            self.send(kind, data)

    def send(self, kind, data):
        with self.lock, contextlib.suppress(OSError):
            self.wfile.write(struct.pack("<BI", kind, len(data)) + data)
