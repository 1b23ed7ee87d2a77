import argparse
from pathlib import Path

from bench.report import format_report
from demo.host import MIB
from demo.programs import RunError, run_main

from real_gpu import checks, speed
from real_gpu.driver import announce_skip
from real_gpu.rig import make_rig

# More than a registration, and more than the ring holds.
CHECKED_BYTES = 150 * MIB


def main() -> None:
    parser = argparse.ArgumentParser(prog="gpu", description="Tests and times uploads to GPU 0.")
    parser.add_argument("--bin-dir", type=Path, required=True, help="where the programs are")
    parser.add_argument("--size-mib", type=int, default=4096, help="of the benchmark's model")
    parser.add_argument("--rounds", type=int, default=5, help="of each measurement")
    arguments = parser.parse_args()
    if min(arguments.size_mib, arguments.rounds) < 1:
        parser.error("--size-mib and --rounds must be at least 1")
    if announce_skip():
        return
    with make_rig(arguments.bin_dir, CHECKED_BYTES) as rig:
        if not checks.run_checks(rig, checks.Library, checks.Torch):
            raise RunError("a test failed, so nothing was timed")
    with make_rig(arguments.bin_dir, arguments.size_mib * MIB) as rig:
        measures = (speed.beside_pinned, speed.beside_safetensors)
        print(format_report([measure(rig, arguments.rounds) for measure in measures]))
        largest = f"4KiB:{min(256, 1 << arguments.size_mib.bit_length() - 1)}MiB"
        print("\n" + rig.daemon.ctl("probe", "--device", "gpu:0", "--range", largest).stdout)


run_main("gpu", main)
