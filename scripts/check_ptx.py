"""Fails unless every typed instance of every GPU kernel has a 16-byte load from global memory, in the given PTX."""

import re
import sys
from collections import defaultdict
from pathlib import Path

WIDE_LOAD = re.compile(r"\bld(\.global)?(\.nc)?\.(v4\.[bfu]32|v2\.[bu]64)")


def kernel_name(symbol: str) -> str:
    """A mangled name has each identifier after its length."""
    found = re.search(r"7kernels3gpu(\d+)", symbol)
    return symbol[found.end() : found.end() + int(found[1])] if found else symbol


def wide_loads(ptx: str) -> dict[str, list[int]]:
    """For each kernel, how many each of its typed instances has."""
    counts: dict[str, list[int]] = defaultdict(list)
    for entry in ptx.split(".entry ")[1:]:
        symbol = entry.partition("(")[0]
        if "7kernels3gpu" in symbol:
            counts[kernel_name(symbol)] += [len(WIDE_LOAD.findall(entry))] if "TypedView" in symbol else []
    return counts


def main() -> None:
    counts = wide_loads(Path(sys.argv[1]).read_text())
    failed = [name for name, each in counts.items() if min(each, default=0) == 0]
    if failed or not counts:
        sys.exit(f"These kernels have no 16-byte load: {', '.join(failed) or 'the file has no kernel'}")
    print(f"All {sum(map(len, counts.values()))} typed instances of {len(counts)} kernels have 16-byte loads.")


if __name__ == "__main__":
    main()
