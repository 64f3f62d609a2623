"""The recipe of docs/environments.md, under a real Jupyter Server and ipykernel."""

import json
import os
import socket
import subprocess
import sys
import urllib.request
import uuid
from pathlib import Path

import pytest
from pools import BIN, MIB, ROOT, wait_until

websocket = pytest.importorskip("websocket", reason="Jupyter Server is not installed")
RECIPE = (ROOT / "docs/environments.md").read_text().split("```json\n")[1].split("```")[0]


class Notebook:
    def __init__(self, pool, folder):
        (folder / "kernels/vrampool").mkdir(parents=True)
        (folder / "kernels/vrampool/kernel.json").write_text(RECIPE)
        self.token = uuid.uuid4().hex
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.address = f"127.0.0.1:{port}/api/kernels"
        environment = pool.environment | {
            "HOME": str(folder),
            "JUPYTER_DATA_DIR": str(folder),
            "JUPYTER_TOKEN": self.token,
            "PATH": f"{BIN}:{Path(sys.executable).parent}:{os.environ['PATH']}",
        }
        flags = ["--allow-root", "--ip=127.0.0.1", f"--port={port}", "--port-retries=0"]
        self.server = subprocess.Popen(
            [sys.executable, "-m", "jupyter_server", *flags], env=environment, cwd=folder
        )

    def open(self):
        wait_until(self.is_up, interval=0.1)
        self.address += "/" + json.loads(self.call("POST", body=b'{"name": "vrampool"}'))["id"]
        self.channels = websocket.WebSocket()
        self.channels.connect(
            f"ws://{self.address}/channels?token={self.token}", timeout=300, http_no_proxy=["*"]
        )

    def is_up(self):
        assert self.server.poll() is None
        try:
            return self.call("GET")
        except OSError:
            return False

    def call(self, method, path="", body=None):
        headers = {"Authorization": f"token {self.token}"}
        request = urllib.request.Request(
            f"http://{self.address}{path}", body, headers, method=method
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            return answer.read()

    def start_cell(self, code):
        header = {"msg_id": uuid.uuid4().hex, "msg_type": "execute_request", "version": "5.3"}
        header |= {"session": self.token, "username": ""}
        content = {"code": code, "silent": False, "stop_on_error": False}
        parts = {"header": header, "parent_header": {}, "metadata": {}, "content": content}
        self.channels.send(json.dumps(parts | {"channel": "shell"}))

    def next_output(self):
        """What a cell prints next, or the name of its exception."""
        while True:
            content = json.loads(self.channels.recv())["content"]
            if content.get("name") == "stdout" and content["text"].strip():
                return content["text"].strip()
            if "traceback" in content and "status" not in content:
                return content["ename"]

    def run(self, code):
        self.start_cell(code)
        return self.next_output()


@pytest.fixture
def notebook(cuda_pool, tmp_path):
    notebook = Notebook(cuda_pool, tmp_path)
    try:
        notebook.open()
        yield notebook
    finally:
        notebook.server.terminate()
        notebook.server.wait()
    wait_until(lambda: not cuda_pool.status()["jobs"])


def test_a_kernel_is_a_job_with_its_limit_and_a_restart_frees_its_memory(cuda_pool, notebook):
    tensor = "torch.empty({} << 20, dtype=torch.uint8, device='cuda')"
    assert notebook.run(f"import torch; x = {tensor.format(100)}; print('made')") == "made"
    (job,) = wait_until(lambda: [job for job in cuda_pool.status()["jobs"] if job["devices"]])
    assert (job["priority"], job["devices"][0]["live_bytes"]) == (-1, 100 * MIB)
    assert notebook.run(tensor.format(200)) == "OutOfMemoryError"
    notebook.call("POST", "/restart", b"")
    wait_until(lambda: cuda_pool.status()["devices"][0]["held_bytes"] == 0)


# A second interrupt would strike while the clean-up waits for the test.
CELL = """
import pathlib, time
try:
    print("training", flush=True)
    while True: time.sleep(0.01)
except KeyboardInterrupt:
    print("saving", flush=True)
    while not pathlib.Path("{}").exists(): time.sleep(0.01)
    print("saved", flush=True)
"""


def test_an_interrupt_comes_once_so_a_clean_up_is_never_cut_short(notebook, tmp_path):
    for turn in range(20):
        assert notebook.run(CELL.format(turn)) == "training"
        notebook.call("POST", "/interrupt", b"")
        assert notebook.next_output() == "saving"
        (tmp_path / str(turn)).touch()
        assert notebook.next_output() == "saved"


def test_a_kernel_ends_with_a_server_that_is_killed(cuda_pool, notebook):
    assert notebook.run("import os; print(os.getppid())") == str(notebook.server.pid)
    notebook.server.kill()
    wait_until(lambda: not cuda_pool.status()["jobs"])
