"""Runs the fuzzers. Corpora, and any input that fails, are kept under build/fuzz/."""

import argparse
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import atheris

HERE = Path(__file__).resolve().parent
OUT = HERE.parent / "build" / "fuzz"
TARGETS = sorted(file.stem.removeprefix("fuzz_") for file in HERE.glob("fuzz_*.py"))
EXTENSIONS = {
    "jpeg": ("_jpeg_region", "images/*.c", "-ljpeg"),
    "flac": ("_flac", "audio/_flac.c", "-fwrapv"),
}


def sanitized_extension(name: str, files: str, flag: str) -> dict[str, str]:
    """Builds it with sanitizers, and returns the variables that load it."""
    sources = (HERE.parent / "service/feedline_service/media").glob(files)
    command = ["clang", "-shared", "-fPIC", "-O1", "-g", f"-I{sysconfig.get_path('include')}"]
    command += ["-fsanitize=address,undefined,fuzzer-no-link", "-fsanitize-trap=undefined"]
    subprocess.run([*command, *sources, flag, "-o", OUT / f"{name}.so"], check=True)
    return {
        "LD_PRELOAD": str(Path(atheris.path(), "asan_with_fuzzer.so")),
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",
        "PYTHONMALLOC": "malloc",  # So that the sanitizer sees where small buffers end.
        "PYTHONPATH": str(OUT),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=TARGETS, help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=int, default=120, help="for each")
    arguments = parser.parse_args()
    for target in arguments.targets:
        (corpus := OUT / target).mkdir(parents=True, exist_ok=True)
        env = os.environ | (
            sanitized_extension(*found) if (found := EXTENSIONS.get(target)) else {}
        )
        if os.path.isdir("/dev/shm"):  # An index is synced, which on a disk slows each try.
            env["TMPDIR"] = "/dev/shm"
        command = [sys.executable, HERE / f"fuzz_{target}.py", corpus, "-timeout=20"]
        command += [f"-max_total_time={arguments.seconds}", f"-artifact_prefix={corpus}-"]
        if subprocess.run(command, env=env).returncode:
            sys.exit(f"{target} failed; the input is {corpus}-*")


if __name__ == "__main__":
    main()
