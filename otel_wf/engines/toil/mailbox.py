"""Carries workers' messages through the job store, apart from Toil's own.

Toil's ``write_logs`` will not do. On S3 its reader passes over a message that lands after a later-named one,
Toil's own too, and on Google's store it returns only after five quiet seconds. Here a message is an object
that appears whole, and stays until the leader has it. So neither order nor any clock matters.
"""

import copy
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

_PREFIX = "otel-wf-message-"
Deliver = Callable[[str, bytes], None]


class _Folder:
    """The file store's mailbox. The clouds' replace how a message is put, listed, read and removed."""

    def __init__(self, store: Any) -> None:
        self.store = store

    def take(self, deliver: Deliver) -> None:
        """Hand over each message that is there now, with its name, and then remove it."""
        for key in sorted(self._keys()):
            deliver(key.removeprefix(_PREFIX), self._get(key))
            self._remove(key)

    def put(self, name: str, content: bytes) -> None:
        (draft := Path(self.store.sharedFilesDir, f".{name}")).write_bytes(content)
        draft.rename(draft.with_name(_PREFIX + name))

    def disconnect(self) -> None:
        """Close the connections that are kept open. New ones are made at need."""

    def _keys(self) -> Iterable[str]:
        return (name for name in os.listdir(self.store.sharedFilesDir) if name.startswith(_PREFIX))

    def _get(self, key: str) -> bytes:
        return Path(self.store.sharedFilesDir, key).read_bytes()

    def _remove(self, key: str) -> None:
        Path(self.store.sharedFilesDir, key).unlink()


class _S3(_Folder):
    def put(self, name: str, content: bytes) -> None:
        self.store.s3_client.put_object(Body=content, **self._object(_PREFIX + name))

    def disconnect(self) -> None:
        self.store.s3_client.close()
        self.store.s3_resource.meta.client.close()

    def _keys(self) -> Iterable[str]:
        listing = self.store.s3_client.get_paginator("list_objects_v2")
        pages = listing.paginate(Bucket=self.store.bucket_name, Prefix=_PREFIX)
        return (each["Key"] for page in pages for each in page.get("Contents", ()))

    def _get(self, key: str) -> bytes:
        return bytes(self.store.s3_client.get_object(**self._object(key))["Body"].read())

    def _remove(self, key: str) -> None:
        self.store.s3_client.delete_object(Bucket=self.store.bucket_name, Key=key)

    def _object(self, key: str) -> dict[str, str]:
        return {"Bucket": self.store.bucket_name, "Key": key, **self.store._get_encryption_args()}


class _Google(_Folder):
    def put(self, name: str, content: bytes) -> None:
        self.store.bucket.blob(_PREFIX + name).upload_from_string(content)

    def disconnect(self) -> None:
        self.store.storageClient.close()

    def _keys(self) -> Iterable[str]:
        return (blob.name for blob in self.store.bucket.list_blobs(prefix=_PREFIX))

    def _get(self, key: str) -> bytes:
        return bytes(self.store.bucket.blob(key).download_as_bytes())

    def _remove(self, key: str) -> None:
        self.store.bucket.blob(key).delete()


class _SimpleDB(_Folder):
    """The AWS store before Toil 9.1. It marks each log that it has read, and finds logs by their owner."""

    def __init__(self, store: Any) -> None:
        self.store = copy.copy(store)
        self.store.statsFileOwnerID = "6f74656c-2d77-4620-8d65-737361676573"

    def take(self, deliver: Deliver) -> None:
        self.store.read_logs(lambda file: deliver(file.readline().decode().strip(), file.read()))

    def put(self, name: str, content: bytes) -> None:
        self.store.write_logs(f"{name}\n".encode() + content)

    def disconnect(self) -> None:
        self.store.db.close()
        self.store.s3_client.close()


def mailbox_in(store: Any) -> _Folder:
    kinds = {
        "sharedFilesDir": _Folder,
        "statsFileOwnerID": _SimpleDB,
        "s3_client": _S3,
        "storageClient": _Google,
    }
    return next(kind for attribute, kind in kinds.items() if hasattr(store, attribute))(store)
