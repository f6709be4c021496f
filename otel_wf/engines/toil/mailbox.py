"""Carries workers' messages through the job store, apart from Toil's own.

Toil's ``write_logs`` will not do. On S3 its reader passes over a message that lands after a later-named one,
Toil's own too, and on Google's store it returns only after five quiet seconds. Here a message is an object
that appears whole, and stays until the leader has it. So neither order nor any clock matters.
"""

import copy
import fnmatch
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

_PREFIX = "otel-wf-message-"
Deliver = Callable[[str, bytes], None]


class _Folder:
    """The file store's mailbox. Those of the clouds do the same three things in their own ways."""

    def __init__(self, store: Any) -> None:
        self.store = store

    def put(self, name: str, content: bytes) -> None:
        (draft := Path(self.store.sharedFilesDir, f".{name}")).write_bytes(content)
        draft.rename(draft.with_name(_PREFIX + name))

    def take(self, deliver: Deliver) -> None:
        """Hand over each message that is there now, with its name, and then remove it."""
        for name in sorted(fnmatch.filter(os.listdir(self.store.sharedFilesDir), f"{_PREFIX}*")):
            deliver(name, (path := Path(self.store.sharedFilesDir, name)).read_bytes())
            path.unlink()

    def disconnect(self) -> None:
        """Close the connections that are kept open. New ones are made at need."""


class _S3(_Folder):
    def put(self, name: str, content: bytes) -> None:
        where = {"Bucket": self.store.bucket_name, "Key": _PREFIX + name}
        self.store.s3_client.put_object(Body=content, **where, **self.store._get_encryption_args())

    def take(self, deliver: Deliver) -> None:
        client, bucket = self.store.s3_client, self.store.bucket_name
        pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=_PREFIX)
        for key in sorted(each["Key"] for page in pages for each in page.get("Contents", ())):
            answer = client.get_object(Bucket=bucket, Key=key, **self.store._get_encryption_args())
            deliver(key, answer["Body"].read())
            client.delete_object(Bucket=bucket, Key=key)

    def disconnect(self) -> None:
        self.store.s3_client.close()
        self.store.s3_resource.meta.client.close()


class _Google(_Folder):
    def put(self, name: str, content: bytes) -> None:
        self.store.bucket.blob(_PREFIX + name).upload_from_string(content)

    def take(self, deliver: Deliver) -> None:
        for name in sorted(blob.name for blob in self.store.bucket.list_blobs(prefix=_PREFIX)):
            deliver(name, self.store.bucket.blob(name).download_as_bytes())
            self.store.bucket.blob(name).delete()

    def disconnect(self) -> None:
        self.store.storageClient.close()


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
