"""Runs the Dockerfile's steps in the active environment and a scratch folder, then counts on their server.

There is no container: the base image, the user and the published port go untested.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
ONLY_IN_A_CONTAINER = ("FROM", "USER", "EXPOSE")
START_SECONDS = 120


def instructions(root: Path, port: int) -> list[tuple[str, str]]:
    text = (CHECKOUT / "Dockerfile").read_text()
    for theirs, ours in {"/opt/ssd-deploy": str(root), "0.0.0.0": "127.0.0.1", ":8000": f":{port}"}.items():
        text = text.replace(theirs, ours)
    lines = [line.partition(" ") for line in text.splitlines() if line and not line.startswith("#")]
    return [(keyword, rest) for keyword, _, rest in lines if keyword not in ONLY_IN_A_CONTAINER]


def build(steps: list[tuple[str, str]]) -> dict[str, list[str]]:
    """Returns the commands of ENTRYPOINT and HEALTHCHECK."""
    commands = {}
    for keyword, rest in steps:
        match keyword:
            case "ARG" | "ENV":
                name, value = rest.split("=")
                os.environ[name] = value
            case "WORKDIR":
                Path(rest).mkdir(parents=True, exist_ok=True)
                os.chdir(rest)
            case "COPY":
                *sources, target = rest.split()
                for source in (CHECKOUT / name for name in sources):
                    (shutil.copytree if source.is_dir() else shutil.copy)(source, target)
            case "RUN":
                subprocess.run(rest, shell=True, check=True)
            case "ENTRYPOINT" | "HEALTHCHECK":
                commands[keyword] = json.loads(rest[rest.index("[") :])
            case _:
                sys.exit(f"{keyword} cannot be run outside a container.")
    return commands


def count_on_the_server(commands: dict[str, list[str]], port: int) -> int:
    server, deadline = (
        subprocess.Popen([*commands["ENTRYPOINT"], "--port", str(port)]),
        time.monotonic() + START_SECONDS,
    )
    try:
        while subprocess.run(commands["HEALTHCHECK"], stderr=subprocess.DEVNULL).returncode:
            if server.poll() is not None or time.monotonic() > deadline:
                sys.exit("The server did not become healthy.")
            time.sleep(1)
        fields = ["-F", f"image=@{CHECKOUT}/ssd_deploy/assets/coins.png", "-F", "boxes=305,16,365,72 132,28,179,74"]
        return json.loads(subprocess.check_output(["curl", "-fsS", f"http://127.0.0.1:{port}/count", *fields]))["count"]
    finally:
        server.terminate()
        server.wait()


def main() -> None:
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    commands = build(instructions(Path(sys.argv[1]).resolve(), port))
    # As on another CPU, the graphs must be made again, and now with no download.
    shutil.rmtree(os.environ["SSD_DEPLOY_CACHE"])
    count = count_on_the_server(commands, port)
    print("counted", count)
    if abs(count - 24) > 1.5:
        sys.exit("The example has 24 coins.")


if __name__ == "__main__":
    main()
