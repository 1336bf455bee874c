"""Stands in for adb, with one device whose files are a folder and whose programs run under qemu.

`device.json`, beside the installed copy, describes the device.
"""

import json
import os
import shlex
import shutil
import sys
from pathlib import Path

home = Path(sys.argv[0]).parent
device = json.loads((home / "device.json").read_text())


def local(word):
    return word.replace("/data/local/tmp", str(home / "storage"))


_, flag, serial, command, *arguments = sys.argv
if (flag, serial) != ("-s", device["serial"]):
    sys.exit(f"adb: device '{serial}' not found")
if command == "push":
    shutil.copyfile(arguments[0], local(arguments[1]))
    sys.exit()
match [local(word) for word in shlex.split(arguments[-1])]:
    case ["getprop", name]:
        print(device["properties"][name])
    case ["mkdir", path]:
        Path(path).mkdir()
    case ["chmod", mode, path]:
        Path(path).chmod(int(mode, 8))
    case ["rm", "-r", path]:
        shutil.rmtree(path)
    case [program, *rest] if arguments[0] == "-T" and os.access(program, os.X_OK):
        os.execv(device["launcher"][0], [*device["launcher"], program, *rest])
    case other:
        sys.exit(f"sh: {other[0]}: inaccessible or not found")
