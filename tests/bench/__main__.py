import argparse
import os
import re
import sys
from pathlib import Path

from demo.host import GIB, MIB
from demo.programs import run_main

from bench.report import format_report
from bench.sections import SECTIONS
from bench.setup import Setup, describe_hardware


def parse_size(text: str) -> int:
    match = re.fullmatch(r"([1-9]\d*)([MG])(iB)?", text)
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 256MiB or 4GiB")
    return int(match[1]) * (GIB if match[2] == "G" else MIB)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench", description="Measures weightd against targets.")
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; default: all")
    parser.add_argument("--bin-dir", type=Path, required=True, help="where the programs were built")
    parser.add_argument("--data-dir", type=Path, required=True, help="keeps models; on a drive")
    parser.add_argument("--size", type=parse_size, default="4GiB", help="of the model")
    parser.add_argument("--rounds", type=int, default=5, help="of the slow measurements")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.sections if name not in SECTIONS]:
        parser.error(f"no section is named {unknown[0]}; choose from {', '.join(SECTIONS)}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    setup = Setup(arguments.bin_dir, arguments.data_dir, arguments.size, arguments.rounds)
    setup.check_room()
    load = os.getloadavg()[0]
    findings = []
    for name in arguments.sections or SECTIONS:
        print(f"Measuring: {name}", file=sys.stderr)
        with setup.daemon() as daemon:
            findings.append(SECTIONS[name](setup, daemon.start()))
    print(format_report(findings))
    print(f"\n{describe_hardware(setup.data_dir)} Load average at the start: {load:.1f}.")


run_main("bench", main)
