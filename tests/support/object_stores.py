"""Local servers for the three object stores: SeaweedFS (S3), gcp-storage-emulator and Azurite."""

import base64
import contextlib
import random
import shutil
import socket
import subprocess
import sys

import pyarrow.fs

from tests.support import ROOT, require_executable, wait_until

BUCKET = "east"


def _find_free_ports(count):
    """Return ports below the ephemeral range, so that the kernel assigns none of them while the server is stopped."""
    ports = []
    for port in random.SystemRandom().sample(range(20_000, 30_000), 100):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            ports.append(port)
    return ports[:count]


class ObjectStoreServer:
    """A server process whose address persists across `stop` and `start`.

    Subclasses define `scheme`, `command`, `get_environment(port)` and `create_bucket()`.
    """

    def __init__(self, directory, host="127.0.0.1"):
        self.directory, self.host = directory, host
        self.port, *self.internal_ports = _find_free_ports(8)
        self.environment = self.get_environment(self.port)
        self.process = None

    def start(self):
        """Start the server unless it is running, and wait until it has the bucket."""
        if self.process:
            return
        log_path = self.directory / f"{self.scheme}.log"
        with log_path.open("wb") as log:
            self.process = subprocess.Popen(
                self.command, cwd=self.directory, env=self.environment, stdout=log, stderr=log
            )
        wait_until(lambda: self.process.poll() is not None or self.try_create_bucket(), f"the {self.scheme} server")
        assert self.process.poll() is None, log_path.read_text()[-2000:]

    def stop(self):
        """Kill the server, as in a crash."""
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None

    def try_create_bucket(self):
        """Create the bucket, and return whether that succeeded."""
        with contextlib.suppress(OSError):
            socket.create_connection((self.host, self.port)).close()
            self.create_bucket()
            return True
        return False


class S3Server(ObjectStoreServer):
    """Its objects persist across restarts. Writes may block for the first 15 seconds after a restart."""

    scheme = "s3"

    @property
    def command(self):
        weed = shutil.which("weed", path=ROOT / ".tools/seaweedfs/bin") or require_executable("weed")
        flags = [f"-{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
        return [
            *(weed, "server", "-s3", "-dir=.", f"-ip={self.host}", f"-ip.bind={self.host}"),
            *(f"{flag}={port}" for flag, port in zip(flags, [self.port, *self.internal_ports], strict=True)),
            *("-s3.port.iceberg=0", "-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=50"),
            *("-volume.preStopSeconds=0", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
        ]

    def get_environment(self, port):
        return {
            "AWS_ENDPOINT_URL": f"http://{self.host}:{port}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test-secret-key",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def create_bucket(self):
        pyarrow.fs.S3FileSystem(
            access_key=self.environment["AWS_ACCESS_KEY_ID"],
            secret_key=self.environment["AWS_SECRET_ACCESS_KEY"],
            endpoint_override=self.environment["AWS_ENDPOINT_URL"],
            region=self.environment["AWS_REGION"],
            allow_bucket_creation=True,
            retry_strategy=pyarrow.fs.AwsStandardS3RetryStrategy(max_attempts=1),
        ).create_dir(BUCKET)


class GcsServer(ObjectStoreServer):
    scheme = "gs"

    @property
    def command(self):
        return [
            *(sys.executable, "-m", "gcp_storage_emulator", "start", "--in-memory", "--quiet"),
            *(f"--host={self.host}", f"--port={self.port}", f"--default-bucket={BUCKET}"),
        ]

    def get_environment(self, port):
        return {"STORAGE_EMULATOR_HOST": f"http://{self.host}:{port}"}

    def create_bucket(self):
        """The server creates it at startup."""


class AzureServer(ObjectStoreServer):
    scheme = "az"
    account = "eastaccount"
    key = base64.b64encode(b"test-secret-key").decode()

    @property
    def command(self):
        directory = ROOT / ".tools/azurite/node_modules/.bin"
        azurite = shutil.which("azurite-blob", path=directory) or require_executable("azurite-blob")
        return [
            *("env", f"AZURITE_ACCOUNTS={self.account}:{self.key}", require_executable("node"), azurite),
            *("--disableTelemetry", "--skipApiVersionCheck", "--inMemoryPersistence", "--silent"),
            *(f"--blobHost={self.host}", f"--blobPort={self.port}"),
        ]

    def get_environment(self, port):
        endpoint = f"http://{self.host}:{port}/{self.account}"
        connection_string = f"AccountName={self.account};AccountKey={self.key};BlobEndpoint={endpoint};"
        return {"AZURE_STORAGE_CONNECTION_STRING": connection_string}

    def create_bucket(self):
        self.get_file_system().create_dir(BUCKET)

    def get_file_system(self):
        authority = f"{self.host}:{self.port}"
        return pyarrow.fs.AzureFileSystem(
            self.account,
            account_key=self.key,
            blob_storage_authority=authority,
            dfs_storage_authority=authority,
            blob_storage_scheme="http",
            dfs_storage_scheme="http",
        )
