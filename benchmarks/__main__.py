"""Every benchmark in turn, each in a process of its own."""

import subprocess
import sys
from pathlib import Path

failed = []
for path in sorted(Path(__file__).parent.glob("[a-z]*.py")):
    if '__name__ == "__main__"' in path.read_text(encoding="utf-8"):
        print(f"## {path.stem}\n", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{path.stem}"]).returncode:
            failed.append(path.stem)
sys.exit(f"Did not finish: {', '.join(failed)}" if failed else 0)
