"""A receiver and a real Alertmanager, on loopback."""

import json
import shutil
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml

from tests.processes import Process, fetch, wait_until

ROOT = Path(__file__).parents[1]


def program(*names):
    found = next(filter(None, map(shutil.which, names)), None)
    return found or pytest.skip(f"put {names[0]} on PATH")


class Receiver(ThreadingHTTPServer):
    """Answers with each of `refusals` once, and then takes what is posted."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.refusals, self.requests, self.bodies = [], [], []

    def alerts(self, **labels):
        """Those in Alertmanager's notifications."""
        found = [alert for body in self.bodies for alert in body["alerts"]]
        return [alert for alert in found if labels.items() <= alert["labels"].items()]

    def events(self):
        """Those that came straight from a webhook notifier."""
        return [(body["event"], body["finding"]["id"]) for body in self.bodies]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = self.server.refusals.pop(0) if self.server.refusals else 200
        self.server.requests.append((self.path, self.headers))
        if status == 200:
            self.server.bodies.append(body)
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    do_GET = do_POST

    def log_message(self, *_):
        pass


@contextmanager
def receiving():
    with Receiver() as receiver:
        threading.Thread(target=receiver.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield receiver
        finally:
            receiver.shutdown()


@contextmanager
def running(command, log_file):
    """Yields the address of one of Prometheus's programs, once it is ready."""
    process = Process([*command, "--web.listen-address=127.0.0.1:0"], log_file)
    try:
        url = "http://" + process.wait_for_log(r'msg="Listening on".* address=(127\S+)')[1]
        wait_until(lambda: fetch(f"{url}/-/ready")[0] == 200, lambda: process.log)
        yield url
    finally:
        process.stop()


def alertmanager(folder, receiver):
    """With the shipped routing, made quick and given a destination."""
    config = yaml.safe_load((ROOT / "ops/alertmanager/alertmanager.yml").read_text())
    config["route"] |= {"group_wait": "1s", "group_interval": "1s"}
    config["receivers"][0]["webhook_configs"] = [{"url": receiver.url}]
    (folder / "alertmanager.yml").write_text(yaml.safe_dump(config))
    command = [
        program("prometheus-alertmanager", "alertmanager"),
        f"--config.file={folder / 'alertmanager.yml'}",
        f"--storage.path={folder / 'alertmanager'}",
        "--cluster.listen-address=",
    ]
    return running(command, folder / "alertmanager.log")
