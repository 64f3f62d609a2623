"""Records what a release promises in tests/releases/VERSION, which test_releases.py holds us to.

Run it once for a release, after `make build-tests`. Never change the folder of an earlier one.
"""

import contextlib
import importlib
import inspect
import itertools
import json
import re
import shutil
import subprocess
import tempfile
import urllib.request
from pathlib import Path

from pools import BIN, ROOT, Pool, execute, plain_environment, wait_until

RELEASES = ROOT / "tests/releases"
SCHEMA = ROOT / "ipc/wire.fbs"
INCLUDE = ROOT / "libclient/include"
INTERNAL = INCLUDE / "vrampool/internal.h"
MIB = 1 << 20

# ---- FlatBuffers, through flatc


def flatc(root, suffix, content, *flags):
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "in" + suffix)
        source.write_bytes(content)
        files = [SCHEMA, source] if suffix == ".json" else [SCHEMA, "--", source]
        root_type = ["--root-type", f"vrampool.wire.{root}"]
        execute(["flatc", "--no-warnings", *root_type, *flags, "-o", f"{folder}/out", *files], None)
        return next(Path(folder, "out").iterdir()).read_bytes()


def encode(root, value):
    return flatc(root, ".json", json.dumps(value).encode(), "--binary")


def decode(root, data):
    return json.loads(flatc(root, ".bin", data, "--json", "--strict-json", "--raw-binary"))


def every_record():
    """Each message and each stored table, with a different value in every field."""
    with tempfile.TemporaryDirectory() as folder:
        execute(["flatc", "--no-warnings", "--jsonschema", "-o", folder, SCHEMA], None)
        types = json.loads(Path(folder, "wire.schema.json").read_text())["definitions"]
    numbers = itertools.count(1)

    def fill(kind):
        kind = types[kind["$ref"].rpartition("/")[2]] if "$ref" in kind else kind
        match kind["type"]:
            case "object":
                return {name: fill(field) for name, field in kind["properties"].items()}
            case "array":
                return [fill(kind["items"]), fill(kind["items"])]
            case "integer":
                # Near the top of its range, so that a narrower type shows.
                return kind["maximum"] - next(numbers) % 100
            case "string":
                return f"text {next(numbers)}"
        return True

    for name in types["vrampool_wire_Body"]["enum"][1:]:
        body = fill(types[f"vrampool_wire_{name}"])
        yield "Message", {"request": next(numbers), "body_type": name, "body": body}
    for name in ("Lease", "NamedState"):
        yield name, fill(types[f"vrampool_wire_{name}"])


# What a client says in its life, with the kind of each reply.
CHUNKS = [{"id": 1, "size": 4 * MIB}, {"id": 2, "size": 2 * MIB}]
CONVERSATION = [
    ("Hello", {"oldest_version": 1, "newest_version": 1}, "Welcome"),
    ("Join", {"job": "old", "devices": [{"device": "host"}]}, "Joined"),
    ("OpenSegment", {"segment": 1, "device": "host"}, "Done"),
    ("Grow", {"segment": 1, "device": "host", "chunks": CHUNKS}, "Granted"),
    ("Return", {"device": "host", "chunks": CHUNKS[1:]}, None),
    ("GetRoom", {"device": "host"}, "Room"),
]

# ---- A daemon


@contextlib.contextmanager
def daemon_in(folder, *flags):
    pool = Pool(plain_environment(folder))
    command = [BIN / "vrampoold", "--socket", pool.environment["VRAMPOOL_SOCKET"], *flags]
    command += ["--state-dir", f"{folder}/state", "--metrics-listen", "127.0.0.1:0"]
    with subprocess.Popen([*command, "--backend", "host"], env=pool.environment) as daemon:
        try:
            wait_until(lambda: daemon.poll() or pool.command("status", check=False).returncode == 0)
            assert daemon.poll() is None, "the daemon did not start"
            yield pool
        finally:
            daemon.terminate()


def ended_jobs(pool):
    return {job["name"] for job in json.loads(pool.command("history", "--json").stdout)["jobs"]}


@contextlib.contextmanager
def busy_pool():
    """With a named segment, a job that has ended, and one that holds 8 MiB and has failed once."""
    with (
        tempfile.TemporaryDirectory(prefix="vrampool-", dir="/tmp") as folder,
        daemon_in(folder, "--capacity", "64m") as pool,
    ):
        Path(folder, "table").write_text("some bytes")
        # By name alone, since leases and the history record the command.
        environment = pool.environment | {"PATH": f"{BIN}:/bin"}
        execute(["vrampool", "segment", "put", "table", "table"], environment, cwd=folder)
        execute(["vrampool", "run", "--job", "ended", "--", "true"], environment)
        wait_until(lambda: "ended" in ended_jobs(pool))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(["test_client"], env=environment, **pipes) as job:
            options = ("option job kept", "option limit 8m", "option guarantee 4m")
            for line in (*options, "connect", f"malloc {8 * MIB} 0", "step", f"malloc {MIB} 0"):
                print(line, file=job.stdin, flush=True)
                job.stdout.readline()
            yield pool, Path(folder)


# ---- Public names, one a line


def exported_symbols():
    listing = execute(["nm", "-D", "--defined-only", BIN.parent / "lib/libvrampool.so"], None)
    return {line.split()[-1] for line in listing.stdout.splitlines()}


def c_names():
    """Prototypes, constants and the offsets of fields."""
    headers = sorted(set(INCLUDE.glob("vrampool/*.h")) - {INTERNAL})
    code = re.sub(r"/\*.*?\*/", "", "".join(map(Path.read_text, headers)), flags=re.S)
    values = re.findall(r"\b(VRAMPOOL_\w+) = ", code)
    for struct, body in re.findall(r"typedef struct (\w+) \{(.*?)\}", code, re.S):
        values += [f"offsetof({struct}, {name})" for name in re.findall(r"(\w+)(?:\[\w+])?;", body)]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "names.c").write_text(
            "".join(f'#include "{header}"\n' for header in [*headers, "stdio.h"])
            + "int main() {"
            + "".join(f'printf("{value} = %d\\n", (int){value});' for value in values)
            + "}"
        )
        execute(["gcc", "-I", INCLUDE, "-aux-info", "prototypes", "names.c"], None, cwd=folder)
        yield from execute([f"{folder}/a.out"], None).stdout.splitlines()
        yield from re.findall(
            r"extern (.*\bvrampool_\w+ \(.*);", Path(folder, "prototypes").read_text()
        )


def python_names():
    def parameters(name, value):
        yield name
        if inspect.isfunction(value):
            yield from (f"{name}({each})" for each in inspect.signature(value).parameters)

    modules = ("vrampool", "vrampool.torch", "vrampool.huggingface")
    for module in map(importlib.import_module, modules):
        for name in module.__all__:
            value = getattr(module, name)
            yield from parameters(f"{module.__name__}.{name}", value)
            if inspect.isclass(value):
                members = vars(value) | dict.fromkeys(getattr(value, "__annotations__", ()))
                for member, item in members.items():
                    if not member.startswith("_") or member == "__init__":
                        yield from parameters(f"{module.__name__}.{name}.{member}", item)


def flags(*command):
    text = execute([BIN / command[0], *command[1:], "--help"], None).stdout
    yield " ".join(command)
    for flag in re.findall(r"^  (?:-\w,)?(--[\w-]+)", text, re.M):
        yield " ".join([*command, flag])
    for below in re.findall(r"^  (\w+)", text.partition("Subcommands:")[2], re.M):
        yield from flags(*command, below)


def fields(path, value):
    if isinstance(value, dict):
        for key, item in value.items():
            yield from fields(f"{path}.{key}", item)
    elif isinstance(value, list):
        for item in value:
            yield from fields(f"{path}[]", item)
    else:
        yield f"{path}: {({str: 'text', bool: 'boolean'}).get(type(value), 'number')}"


def metric_names(address):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{address}/metrics") as response:
        for name, labels in re.findall(r"^(vrampool_\w+)(\{.*\})?", response.read().decode(), re.M):
            yield name
            yield from (f"{name}{{{label}}}" for label in re.findall(r'(\w+)="', labels))


def public_names():
    with busy_pool() as (pool, folder):
        (folder / "trace").write_text("a 0 512 0\n")
        commands = (
            *(["status"], ["why"], ["history"]),
            *(["segment", "ls"], ["replay", folder / "trace"]),
        )
        documents = {each[0]: json.loads(pool.command(*each, "--json").stdout) for each in commands}
        groups = {
            "c": c_names(),
            "python": python_names(),
            "command": [*flags("vrampoold"), *flags("vrampool")],
            "json": [field for item in documents.items() for field in fields(*item)],
            "metric": metric_names(documents["status"]["metrics_address"]),
        }
        return {f"{group} {name}" for group, names in groups.items() for name in names}


# ---- Recording


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines))


def record():
    version = execute([BIN / "vrampoold", "--version"], None).stdout.split()[-1]
    out = RELEASES / version
    out.mkdir(parents=True, exist_ok=True)
    write_lines(out / "names.txt", sorted(public_names()))

    records = [(root, value, encode(root, value).hex()) for root, value in every_record()]
    write_lines(out / "records.jsonl", map(json.dumps, records))
    said = []
    for request, (kind, body, reply) in enumerate(CONVERSATION, 1):
        message = {"request": request if reply else 0, "body_type": kind, "body": body}
        said.append((kind, encode("Message", message).hex(), reply))
    write_lines(out / "conversation.jsonl", map(json.dumps, said))

    shutil.rmtree(out / "state", ignore_errors=True)
    with busy_pool() as (_, folder):
        shutil.copytree(folder / "state", out / "state")


if __name__ == "__main__":
    record()
