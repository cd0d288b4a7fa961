"""A real S3-compatible server on loopback: MinIO, from PATH."""

import os
import secrets
import shutil
import socket
import subprocess
import uuid
from contextlib import suppress

import pytest

from tests.processes import fetch, wait_until


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    """The variables that reach it. It has one bucket, `stores`."""
    if not shutil.which("minio"):
        pytest.skip("cannot start an S3 server: put minio on PATH")
    folder, secret = tmp_path_factory.mktemp("minio"), secrets.token_hex(12)
    (folder / "data/stores").mkdir(parents=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    quiet = {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "HOME": str(folder)}
    settings = os.environ | quiet | {"MINIO_ROOT_USER": "tester", "MINIO_ROOT_PASSWORD": secret}
    command = ["minio", "server", "--quiet", "--address", address, folder / "data"]
    with subprocess.Popen(
        command, env=settings, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as server:

        def is_up():
            with suppress(OSError):
                return fetch(f"http://{address}/minio/health/cluster")[0] == 200

        try:
            wait_until(is_up, "MinIO")
            yield {
                "AWS_ENDPOINT_URL": f"http://{address}",
                "AWS_ALLOW_HTTP": "true",
                "AWS_REGION": "us-east-1",
                "AWS_ACCESS_KEY_ID": "tester",
                "AWS_SECRET_ACCESS_KEY": secret,
            }
        finally:
            server.kill()


@pytest.fixture
def s3_store(minio, monkeypatch):
    for name, value in minio.items():
        monkeypatch.setenv(name, value)
    return f"s3://stores/{uuid.uuid4().hex}"


@pytest.fixture(params=["folder", "s3"])
def location(request, tmp_path):
    return request.getfixturevalue("s3_store") if request.param == "s3" else str(tmp_path / "a store")
