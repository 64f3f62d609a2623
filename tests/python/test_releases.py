"""What was written against a release, or stored by one, still works. releases.py records it."""

import fcntl
import json
import os
import re
import shutil
import socket
import struct
import tempfile
from pathlib import Path

import pytest
import releases
from releases import MIB, RELEASES, daemon_in, decode

each_release = pytest.mark.parametrize("release", sorted(RELEASES.iterdir()), ids=lambda r: r.name)


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory(prefix="vrampool-", dir="/tmp") as name:
        yield name


def lines_of(path):
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    assert lines
    return lines


def test_the_library_exports_the_functions_of_its_headers_and_nothing_else():
    declared = re.findall(r"(vrampool_\w+) \(", "\n".join(releases.c_names()))
    internal = re.findall(r"VRAMPOOL_API \S+ (\w+)\(", releases.INTERNAL.read_text())
    assert releases.exported_symbols() == {*declared, *internal}


@each_release
def test_no_public_name_has_gone_or_changed(release):
    promised = set((release / "names.txt").read_text().splitlines())
    assert promised - releases.public_names() == set()


@each_release
def test_every_message_and_stored_record_reads_as_it_was_written(release):
    for root, value, written in lines_of(release / "records.jsonl"):
        assert decode(root, bytes.fromhex(written)) == value


@each_release
def test_a_client_of_the_release_is_served(release, folder):
    with daemon_in(folder) as pool, socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as client:
        client.settimeout(60)
        client.connect(pool.environment["VRAMPOOL_SOCKET"])
        for kind, written, expected in lines_of(release / "conversation.jsonl"):
            client.send(bytes.fromhex(written))
            reply = {}
            while expected and "request" not in reply:
                data, fds, _, _ = socket.recv_fds(client, 1 << 16, 16)
                reply = decode("Message", data)
            assert reply.get("body_type") == expected, reply
            if kind == "Join":
                lease, page = fds
                fcntl.lockf(lease, fcntl.LOCK_SH)
        # The first device's slot: its sequence, then the bytes held, live, rounding and idle.
        os.pwrite(page, struct.pack("5Q", 2, 4 * MIB, 1000, 24, 2 * MIB), 256)
        job = pool.job("old")
        usage = [job[f"{name}_bytes"] for name in ("held", "live", "rounding", "idle")]
        assert usage == [4 * MIB, 1000, 24, 2 * MIB]
        os.close(lease)
        os.close(page)


@each_release
def test_a_daemon_takes_over_the_state_of_the_release(release, folder, capfd):
    state = shutil.copytree(release / "state", Path(folder, "state"))
    has_history = (state / "history.db").exists()
    [path] = (state / "leases").iterdir()
    with path.open() as lease:
        fcntl.lockf(lease, fcntl.LOCK_SH)
        with daemon_in(folder) as pool:
            job = pool.job("kept")
            assert job["held_bytes"] == 8 * MIB
            assert job["options"] == {"limit": "8m", "guarantee": "4m"}
            [failure] = json.loads(pool.command("why", "--json").stdout)["failures"]
            assert (failure["job"], failure["cause"]) == ("kept", "limit")
            assert ("ended" in releases.ended_jobs(pool)) == has_history
    # Named segments end with the boot that made them, but their file must still read.
    assert "damaged" not in capfd.readouterr().err


@each_release
def test_the_config_and_the_trace_of_the_release_open(release, folder):
    with daemon_in(folder, "--config", release / "config.toml") as pool:
        assert pool.status()["devices"][0]["capacity_bytes"] == 64 * MIB
        report = json.loads(pool.command("replay", "--json", release / "steps.trace").stdout)
        assert (report["events"], report["steps"], report["peak_live_bytes"]) == (7, 2, 3 * MIB)
