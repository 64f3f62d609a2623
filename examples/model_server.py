"""Workers serve one copy of a language model, and swap in a new version with no failed request.

ln -sfn v1 current
vrampool run -- python model_server.py current &
curl -d '[464, 3139, 286]' http://127.0.0.1:8000
ln -sfn v2 current
"""

import argparse
import gc
import json
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM

import vrampool.huggingface


class Server(HTTPServer):
    # One pair, so that a request never sees one version's name with another's weights.
    current: tuple[Path, Any]

    def load(self, folder: Path) -> None:
        # The old version stays as a cache, so going back to it is quick.
        model = vrampool.huggingface.from_pretrained(AutoModelForCausalLM, folder, keep="1h")
        self.current = folder, model

    def follow(self, link: Path) -> None:
        tried = self.current[0]
        while True:
            time.sleep(0.2)
            if (folder := link.resolve()) == tried:
                continue
            tried = folder
            try:
                self.load(folder)
            except Exception as failure:
                serving = self.current[0].name
                print(f"Worker {os.getpid()} goes on with {serving}: {failure}", file=sys.stderr)
            # A model can refer to itself. Any request that still uses the old one keeps it.
            time.sleep(1)
            gc.collect()


class Handler(BaseHTTPRequestHandler):
    server: Server

    def do_POST(self) -> None:
        folder, model = self.server.current
        tokens = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with torch.inference_mode():
            logits = model(torch.tensor([tokens], device=model.device)).logits
        likeliest = logits[0, -1].topk(5).indices.tolist()
        answer = {"version": folder.name, "worker": os.getpid(), "likeliest": likeliest}
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())


def work(listener: socket.socket, link: Path) -> None:
    server = Server(listener.getsockname(), Handler, bind_and_activate=False)
    server.socket = listener
    server.load(link.resolve())
    threading.Thread(target=server.follow, args=[link], daemon=True).start()
    server.serve_forever()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("link", type=Path, help="a symbolic link to the model's folder")
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--port", type=int, default=8000)
    arguments = parser.parse_args()
    if not arguments.link.is_dir():
        parser.error(f"{arguments.link} does not lead to a folder")

    listener = socket.create_server(("127.0.0.1", arguments.port))
    job = {"target": work, "args": (listener, arguments.link), "daemon": True}
    spawn = multiprocessing.get_context("spawn")
    workers = [spawn.Process(**job) for _ in range(arguments.workers)]
    for worker in workers:
        worker.start()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    print(f"Serving on http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    for worker in workers:
        worker.join()
    sys.exit("All workers have ended.")


if __name__ == "__main__":
    main()
