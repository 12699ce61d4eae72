"""Amazon S3 and compatible stores. An object's version is its ETag."""

import io
import os
from contextlib import closing, suppress
from functools import cached_property
from typing import Any, BinaryIO

import botocore.session
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, ParamValidationError

from pipelines.storage.backends.base import ABSENT, COPY_CHUNK_BYTES, check_size
from pipelines.storage.backends.object_store import ObjectStoreBackend, StoredObject, iter_chunks, split_object_path


class S3Backend(ObjectStoreBackend):
    sdk_errors = (BotoCoreError, ClientError)

    @cached_property
    def _client(self) -> Any:
        session = botocore.session.Session()
        # Parsing timestamps would take half of the CPU time of a listing.
        session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
        config = Config(
            signature_version=None if session.get_credentials() else UNSIGNED,  # for public buckets
            retries={"total_max_attempts": 1},
            max_pool_connections=32,
            request_checksum_calculation="when_required",  # many compatible stores reject the default's trailers
        )
        ca_bundle = session.get_config_variable("ca_bundle") or os.environ.get("SSL_CERT_FILE") or None
        return session.create_client("s3", os.environ.get("AWS_REGION") or None, verify=ca_bundle, config=config)

    def get_error_status(self, error: Exception) -> tuple[int | None, str | None]:
        if isinstance(error, ClientError):
            return error.response["ResponseMetadata"]["HTTPStatusCode"], error.response["Error"].get("Code")
        return (404, None) if isinstance(error, ParamValidationError) else (None, None)

    def stat_object(self, bucket: str, key: str) -> StoredObject:
        response = self._client.head_object(Bucket=bucket, Key=key)
        return key, response["ContentLength"], response["ETag"].strip('"')

    def list_objects(self, bucket: str, prefix: str, count: int, token: Any) -> tuple[list[StoredObject], Any]:
        continuation = {"ContinuationToken": token} if token else {}
        page = self._client.list_objects_v2(Bucket=bucket, Prefix=prefix, MaxKeys=count, **continuation)
        objects = [(entry["Key"], entry["Size"], entry["ETag"].strip('"')) for entry in page.get("Contents", [])]
        return objects, page.get("NextContinuationToken")

    def read_range(self, bucket: str, key: str, version: str, offset: int, count: int) -> bytes:
        byte_range = f"bytes={offset}-{offset + count - 1}"
        return self._client.get_object(Bucket=bucket, Key=key, Range=byte_range, IfMatch=f'"{version}"')["Body"].read()

    def read(self, path: str, uri: str, max_bytes: int | None) -> tuple[bytes, str]:
        bucket, key = split_object_path(path)
        response = self._client.get_object(Bucket=bucket, Key=key)
        with closing(response["Body"]) as body:
            if response["ETag"] == '""':  # SeaweedFS returns a directory as an empty object
                raise FileNotFoundError(path)
            check_size(uri, response["ContentLength"], max_bytes)
            return body.read(), response["ETag"].strip('"')

    def write(self, path: str, source: BinaryIO, expected_version: str | None) -> None:
        condition = {}
        if expected_version is not None:
            condition = {"IfNoneMatch": "*"} if expected_version == ABSENT else {"IfMatch": f'"{expected_version}"'}
        try:
            self._upload(*split_object_path(path), source, condition)
        except ClientError as error:
            if self.get_error_status(error)[0] != 501:
                raise
            self._upload(*split_object_path(path), source, {})  # a compatible store without conditional writes

    def _upload(self, bucket: str, key: str, source: BinaryIO, condition: dict[str, str]) -> None:
        target = {"Bucket": bucket, "Key": key}
        if source.seek(0, io.SEEK_END) <= COPY_CHUNK_BYTES:
            self._client.put_object(**target, **condition, Body=b"".join(iter_chunks(source)))
            return
        target["UploadId"] = self._client.create_multipart_upload(**target)["UploadId"]
        try:
            parts = []
            for number, chunk in enumerate(iter_chunks(source), 1):
                response = self._client.upload_part(**target, PartNumber=number, Body=chunk)
                parts.append({"PartNumber": number, "ETag": response["ETag"]})
            self._client.complete_multipart_upload(**target, **condition, MultipartUpload={"Parts": parts})
        except BaseException:
            with suppress(*self.sdk_errors):
                self._client.abort_multipart_upload(**target)
            raise

    def delete_object(self, bucket: str, key: str) -> None:
        self._client.delete_object(Bucket=bucket, Key=key)
