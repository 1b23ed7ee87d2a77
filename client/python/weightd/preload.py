"""Prints the path for LD_PRELOAD that has llama.cpp share its weights: python -m weightd.preload"""

from pathlib import Path

LIBRARY = Path(__file__).with_name("libweightd_preload.so")

if __name__ == "__main__":
    print(LIBRARY)
