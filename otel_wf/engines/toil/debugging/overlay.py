"""A job store that reads from another, of any kind, and keeps every change to itself."""

import copy
import os
import pickle
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from toil.common import Toil
from toil.jobStores.abstractJobStore import NoSuchFileException, NoSuchJobException, NoSuchJobStoreException
from toil.jobStores.fileJobStore import FileJobStore

from otel_wf.base.errors import UserError
from otel_wf.incidents.copying import copy_with_holes


def open_store(locator: str) -> Any:
    try:
        store = Toil.resumeJobStore(locator or ".")
    except (NoSuchJobStoreException, NoSuchFileException) as error:
        raise UserError(
            f"{locator} is no job store. Toil deletes it when a run succeeds, or with --clean=always. "
            "`otel-wf replay` needs none."
        ) from error
    except (RuntimeError, ImportError, pickle.UnpicklingError, EOFError) as error:
        raise UserError(f"cannot open the job store {locator}: {error}") from error
    if isinstance(store, FileJobStore):
        store.load_job = lambda job_id: _read_description(store, job_id)
    return store


def _read_description(store: Any, job_id: str) -> Any:
    """Read a job as Toil does, but keep an update in progress, which a running worker needs."""
    try:
        description = pickle.loads(Path(store._get_job_file_name(job_id)).read_bytes())
    except FileNotFoundError:
        raise NoSuchJobException(job_id) from None
    description.assignConfig(store.config)
    return description


class Overlay(FileJobStore):  # type: ignore[misc]
    """A stored file is copied here when it is first wanted as a file. A link would let the job change it."""

    def __init__(self, base: Any, folder: Path) -> None:
        super().__init__(str(folder / "store"))
        self.base = base
        self._copies: dict[str, str] = {}
        self._deleted: set[str] = set()
        config = copy.copy(base.config)
        config.workflowID, config.moveOutputs, config.caching = None, False, False
        config.workDir = config.coordination_dir = str(folder / "store")
        self.initialize(config)
        config.workflowID = base.config.workflowID

    def file_exists(self, file_id: str) -> bool:
        return file_id not in self._deleted and (self._is_here(file_id) or self.base.file_exists(file_id))

    def get_file_size(self, file_id: str) -> Any:
        if self._is_here(file_id):
            return super().get_file_size(file_id)
        return self.base.get_file_size(file_id) if self.file_exists(file_id) else 0

    def read_file_stream(self, file_id: str, *args: Any, **kwargs: Any) -> Any:
        source: Any = super() if self._is_here(file_id) or file_id in self._deleted else self.base
        return source.read_file_stream(file_id, *args, **kwargs)

    def read_file(self, file_id: str, *args: Any, **kwargs: Any) -> None:
        super().read_file(self._brought(file_id), *args, **kwargs)

    def export_file(self, file_id: str, *args: Any, **kwargs: Any) -> None:
        super().export_file(self._brought(file_id), *args, **kwargs)

    def get_public_url(self, file_id: str) -> Any:
        return super().get_public_url(self._brought(file_id))

    def update_file(self, file_id: str, *args: Any, **kwargs: Any) -> None:
        super().update_file(self._brought(file_id), *args, **kwargs)

    def update_file_stream(self, file_id: str, *args: Any, **kwargs: Any) -> Any:
        return super().update_file_stream(self._brought(file_id), *args, **kwargs)

    def delete_file(self, file_id: str) -> None:
        self._deleted.add(file_id)

    def read_shared_file_stream(self, shared_file_name: str, *args: Any, **kwargs: Any) -> Any:
        is_here = shared_file_name != "config.pickle" and Path(self.sharedFilesDir, shared_file_name).exists()
        source: Any = super() if is_here else self.base
        return source.read_shared_file_stream(shared_file_name, *args, **kwargs)

    def job_exists(self, job_id: str) -> bool:
        return bool(super().job_exists(job_id) or self.base.job_exists(job_id))

    def load_job(self, job_id: str) -> Any:
        return super().load_job(job_id) if super().job_exists(job_id) else self.base.load_job(job_id)

    def update_job(self, job: Any) -> None:
        os.makedirs(self._get_job_dir_from_id(job.jobStoreID), exist_ok=True)
        super().update_job(job)

    def _get_unique_file_path(self, name: str, *_: Any, **__: Any) -> Any:
        """Make a path with a random ID. One made from hints could be a file's in the other store."""
        return super()._get_unique_file_path(name)

    def _get_file_path_from_id(self, file_id: str) -> Any:
        return self._copies.get(file_id) or super()._get_file_path_from_id(file_id)

    def _is_here(self, file_id: str) -> bool:
        return os.path.isfile(self._get_file_path_from_id(file_id))

    def _brought(self, file_id: str) -> str:
        if not self._is_here(file_id):
            path = self._get_unique_file_path(unquote(file_id))
            with self.read_file_stream(file_id) as source, open(path, "wb") as target:
                copy_with_holes(source, target)
            stored = isinstance(self.base, FileJobStore) and self.base._get_file_path_from_id(file_id)
            if getattr(file_id, "executable", False) or (stored and os.stat(stored).st_mode & 0o100):
                os.chmod(path, 0o755)
            self._copies[file_id] = path
        return file_id
