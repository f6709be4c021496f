"""Reads processes through psutil, where /proc is missing or lists no children. Same functions as procfs."""

import psutil

from otel_wf.worker.usage.process import UNKNOWN_IO, Memory, Process, Share, Totals


def read_process(pid: int, before: Process | None = None) -> Process | None:
    try:
        process = psutil.Process(pid)
        with process.oneshot():
            cpu = process.cpu_times()
            return Process(
                pid,
                process.create_time(),
                process.name(),
                process.status() == psutil.STATUS_ZOMBIE,
                False,
                0,
                read_memory(pid),
                Totals(cpu.user + cpu.children_user, cpu.system + cpu.children_system, *UNKNOWN_IO),
                tuple(child.pid for child in process.children()),
            )
    except psutil.Error:
        return None


def read_memory(pid: int) -> Memory:
    try:
        return Memory(psutil.Process(pid).memory_info().rss)
    except psutil.Error:
        return Memory()


def read_share(pid: int) -> Share | None:
    return None


def read_arguments(pid: int) -> tuple[str, ...]:
    try:
        return tuple(psutil.Process(pid).cmdline())
    except psutil.Error:
        return ()
