"""Times a malloc of memory that an idle neighbour holds, on the host backend."""

import json
import statistics
import subprocess

from machines import BUILD, GIB, daemon, tell


def main(size: int = 6 * GIB, rounds: int = 21) -> None:
    with (
        daemon(size + GIB // 2, backend="host") as pool,
        subprocess.Popen(
            [BUILD / "bin/test_client"],
            env=pool.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as neighbour,
    ):
        tell(neighbour, "option wait 10s")
        tell(neighbour, "connect")
        seconds = []
        for _ in range(rounds):
            tell(neighbour, f"free {tell(neighbour, f'malloc {size} 0')}")
            report = subprocess.check_output(
                [BUILD / "bin/vrampool", "replay", "--json", "--wait", "10s", "-"],
                input=f"a 0 {size} 0\n".encode(),
                env=pool.environment,
            )
            seconds.append(json.loads(report)["seconds"])
    print(
        f"A malloc of {size / GIB:g} GiB that an idle neighbour holds: median "
        f"{statistics.median(seconds) * 1e3:.1f} ms, worst of {rounds} {max(seconds) * 1e3:.1f} ms"
    )


if __name__ == "__main__":
    main()
