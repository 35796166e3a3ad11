"""Runs the image's own install and start commands, with no container engine.

They are read from Dockerfile, .dockerignore and compose.yaml, and run in an empty environment
against a real PostgreSQL, until the image's health check passes. What differs from a container:

- Debian's Python and PostgreSQL stand in for the two base images;
- the image's folders lie in a scratch folder, and its servers on free ports of loopback;
- build arguments are unset, so that the libraries come from this machine's index and cache;
- `nobody` stands in for the image's user.

It needs `docker-compose` on PATH, and Debian's python3-venv and postgresql.
"""

import json
import os
import pwd
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from string import Template

REPO = Path(__file__).resolve().parents[1]
IMAGE_FOLDERS = re.compile(r"(?<![\w/.])(?=/(opt/finetide|usr/src/finetide|home/finetide|project))")
# How this machine reaches its package index.
INDEX_SETTINGS = re.compile(r"(?i)(PIP|UV)_.*|SSL_CERT_.*|.*_CA_BUNDLE|.*_PROXY|HOME")
SYSTEM_PATH = "/usr/bin:/bin"  # any other Python may lie where only root can reach it
# As a user gives them. The passwords have the characters that would break a URL.
USER_SETTINGS = {
    "FINETIDE_PASSWORD": "a p@ss:word/#",
    "POSTGRES_PASSWORD": "an other%40p@ss:word/#?",
    "FINETIDE_CONFIG": "tickets.yaml",
}
CONFIG = "name: tickets\ndata: {source: sample}\n"
WAIT_SECONDS = 600


@dataclass
class Image:
    """What the Dockerfile's instructions have made so far."""

    root: Path
    env: dict[str, str] = field(default_factory=lambda: {"PATH": SYSTEM_PATH})
    folder: Path = Path()
    user: str = "root"
    entrypoint: list[str] = field(default_factory=list)
    health_check: list[str] = field(default_factory=list)

    def placed(self, text: str) -> str:
        return IMAGE_FOLDERS.sub(str(self.root), text)


def instructions() -> list[tuple[str, str]]:
    text = (REPO / "Dockerfile").read_text().replace("\\\n", "")
    lines = [line for line in text.splitlines() if line and not line.startswith("#")]
    return [(line.split()[0], line.split(maxsplit=1)[1]) for line in lines]


def build(root: Path) -> Image:
    image = Image(root)
    for instruction, written in instructions():
        argument = image.placed(written)
        match instruction:
            case "ENV":
                name, _, value = argument.partition("=")
                image.env[name] = Template(value).substitute(image.env)
            case "WORKDIR":
                image.folder = Path(argument)
                image.folder.mkdir(parents=True, exist_ok=True)
            case "COPY":
                *sources, target = argument.split()
                copy(sources, image.folder / target)
            case "RUN" if argument.startswith("useradd"):
                make_folder(Path(re.findall(r"--home-dir (\S+)", argument)[0]))
            case "RUN":
                install(argument, image)
            case "USER":
                image.user = argument
            case "ENTRYPOINT":
                image.entrypoint = json.loads(argument)
            case "HEALTHCHECK":
                image.health_check = json.loads(argument.partition("CMD")[2])
            case "FROM" | "ARG" | "VOLUME" | "EXPOSE" | "CMD":  # compose.yaml has the command
                pass
            case _:
                sys.exit(f"This check does not know the instruction {instruction}.")
    return image


def copy(sources: list[str], target: Path) -> None:
    """.dockerignore leaves everything out, and then names what it lets in."""
    lines = (REPO / ".dockerignore").read_text().splitlines()
    admitted = [line.removeprefix("!") for line in lines if line.startswith("!")]
    for name in admitted if sources == ["."] else sources:
        require(name in admitted, f".dockerignore keeps {name} out of the image.")
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        if (REPO / name).is_dir():
            shutil.copytree(REPO / name, target / name)
        else:
            shutil.copyfile(REPO / name, target / name)


def install(command: str, image: Image) -> None:
    env = {name: value for name, value in os.environ.items() if INDEX_SETTINGS.fullmatch(name)}
    if "PIP_FIND_LINKS" in env:
        env["UV_FIND_LINKS"] = env["PIP_FIND_LINKS"]
    print(f"RUN {command}", flush=True)
    options = {"env": env | image.env, "cwd": image.folder, "capture_output": True, "text": True}
    ended = subprocess.run(command, shell=True, check=False, **options)
    require(ended.returncode == 0, ended.stdout + ended.stderr)


def unprivileged() -> dict:
    """Options of `subprocess` for a process that is not root's."""
    if os.geteuid():
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def make_folder(folder: Path) -> None:
    """One that belongs to the unprivileged user."""
    folder.mkdir(parents=True)
    if unprivileged():
        shutil.chown(folder, unprivileged()["user"])


def services() -> dict:
    """As Compose itself reads and checks them."""
    command = ["docker-compose", "--env-file", os.devnull, "config", "--format", "json"]
    env = {"PATH": os.environ["PATH"]} | USER_SETTINGS
    return json.loads(subprocess.check_output(command, cwd=REPO, env=env))["services"]


@contextmanager
def postgresql(service: dict, folder: Path, port: int) -> Iterator[Callable[[str], str]]:
    """A server set up as its image would, which asks for the password. Gives a way to query it."""
    settings = service["environment"]
    debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")))
    env = {
        "PATH": ":".join([*debian, os.environ["PATH"]]),
        "PGHOST": "127.0.0.1",
        "PGPORT": str(port),
        "PGUSER": settings["POSTGRES_USER"],
        "PGPASSWORD": settings["POSTGRES_PASSWORD"],
    }
    options = {"env": env, "cwd": folder, **unprivileged()}

    def run(*command: str) -> str:
        return subprocess.check_output(command, text=True, **options).strip()

    make_folder(folder)
    (folder / "password").write_text(env["PGPASSWORD"])
    run("initdb", "-N", "-A", "scram-sha-256", "-U", env["PGUSER"], "--pwfile=password", "data")
    server = ["postgres", "-D", "data", "-h", "127.0.0.1", "-k", "", "-F"]
    with running(server, folder / "log", signal.SIGINT, **options) as process:
        _, *is_ready = service["healthcheck"]["test"]
        wait_for(lambda: succeeds(is_ready, **options), process)
        run("createdb", settings["POSTGRES_DB"])
        yield lambda query: run("psql", "-Atc", query, settings["POSTGRES_DB"])


def start(image: Image, all_services: dict) -> None:
    service = all_services["finetide"]
    require(image.user not in ("root", "0"), "The image runs as root.")
    mounted = [image.placed(volume["target"]) for volume in service["volumes"]]
    require(image.env["HOME"] in mounted, "The workspace lies on no volume.")
    require(str(image.folder) in mounted, "The config's folder is not the working one.")
    (image.folder / USER_SETTINGS["FINETIDE_CONFIG"]).write_text(CONFIG)

    port = free_ports()
    stand_ins = {"postgres": "127.0.0.1", "0.0.0.0": "127.0.0.1", "5432": str(port + 2)}

    def here(value: str) -> str:
        return stand_ins.get(value, value.replace("4200", str(port)))

    given = {name: here(value) for name, value in service["environment"].items() if value}
    # No base model is needed to start, so the first run is to fetch none.
    env = image.env | given | {"HF_HUB_OFFLINE": "1"}
    options = {"env": env, "cwd": image.folder, **unprivileged()}
    command = [*image.entrypoint, *map(here, service["command"])]
    health_check = list(map(here, image.health_check))
    log = image.root / "up.log"

    require(not succeeds(health_check, **options), "The health check passes with no server.")
    with (
        postgresql(all_services["postgres"], image.root / "postgres", port + 2) as query,
        running(command, log, signal.SIGTERM, **options) as up,
    ):
        wait_for(lambda: "Ready." in log.read_text(), up)
        require(succeeds(health_check, **options), "The health check fails.")
        deployments = query("SELECT name FROM deployment").split()
        require("tickets" in deployments, "PostgreSQL does not hold the deployment.")
        require(status_of(f"http://127.0.0.1:{port}/api/hello") == 401, "Prefect lets anyone in.")
    require(up.returncode == 0, f"On SIGTERM, `up` ended with {up.returncode}.")


@contextmanager
def running(command: list[str], log: Path, stop: int, **options) -> Iterator[subprocess.Popen]:
    """Its log is shown if anything fails meanwhile."""
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, **options)
    try:
        yield process
    except BaseException:
        print(log.read_text(), file=sys.stderr)
        raise
    finally:
        process.send_signal(stop)
        process.wait(WAIT_SECONDS)


def wait_for(condition: Callable[[], bool], process: subprocess.Popen) -> None:
    deadline = time.monotonic() + WAIT_SECONDS
    while not condition():
        is_starting = process.poll() is None and time.monotonic() < deadline
        require(is_starting, f"{process.args[0]} did not start.")
        time.sleep(0.5)


def succeeds(command: list[str], **options) -> bool:
    return subprocess.run(command, capture_output=True, check=False, **options).returncode == 0


def status_of(url: str) -> int:
    try:
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).status
    except urllib.error.HTTPError as error:
        return error.code


def free_ports() -> int:
    """The first of three in a row: Prefect's, the MLflow UI's and PostgreSQL's."""
    for first in range(22000, 23000, 3):
        try:
            for port in range(first, first + 3):
                socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        return first
    sys.exit("No ports are free.")


def require(condition: bool, problem: str) -> None:
    if not condition:
        sys.exit(problem)


def main() -> None:
    all_services = services()
    os.umask(0o022)
    with tempfile.TemporaryDirectory(prefix="finetide-image-") as root:
        Path(root).chmod(0o755)
        start(build(Path(root)), all_services)
    print("The image's commands install finetide and start it, and its health check passes.")


if __name__ == "__main__":
    main()
