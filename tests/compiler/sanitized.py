"""Runs a compiled program under the sanitizers, from one of the C files in native/."""

import subprocess
from pathlib import Path


def run_sanitized(program, main, sanitizers, folder, *flags):
    """Return the exit status, and what was written to stdout and to stderr."""
    command = ["gcc", "-O1", "-g", "-pthread", "-Wall", "-Wextra", "-Werror", *flags]
    command += [f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all"]
    command += [f"-I{include}" for include in program.include_dirs]
    command += [Path(__file__).parent / "native" / main, *program.sources, *program.objects]
    subprocess.run([*command, "-lm", "-o", folder / "app"], check=True, timeout=300)
    done = subprocess.run([folder / "app"], capture_output=True, text=True, timeout=600)
    return done.returncode, done.stdout, done.stderr
