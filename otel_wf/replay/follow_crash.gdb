# Runs a shell script and follows every process that it starts, until one crashes or all have ended.
# $otel_wf_result names a file for the outcome, and $otel_wf_signal is the signal that the run recorded.
set confirm off
set pagination off
set detach-on-fork off
set schedule-multiple on
set disable-randomization off
set print inferior-events off
set print thread-events off
set print symbol-loading off
# Reading the libraries' symbols in every shell and stage is slow, and only the crashed one needs them.
set auto-solib-add off
unset environment LINES
unset environment COLUMNS
python
import contextlib
import itertools
import json
import os
import re
import signal

CRASHES = ("SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGABRT", "SIGSYS", "SIGTRAP")
MOST_FRAMES = 100


def quietly(command):
    return gdb.execute(command, to_string=True)


def is_handled(pid, name):
    """Java and Go raise SIGSEGV in their ordinary work, and catch it."""
    with open("/proc/%d/status" % pid) as status:
        caught = int(re.search(r"SigCgt:\s*(\w+)", status.read()).group(1), 16)
    return bool(caught >> (getattr(signal, name) - 1) & 1)


def follow(recorded):
    outcome, stops, first = {}, [], gdb.selected_inferior().num

    def on_exit(event):
        if event.inferior.num == first:
            number = gdb.convenience_variable("_exitsignal")
            outcome["status"] = getattr(event, "exit_code", 128 + int(number or signal.SIGKILL))

    gdb.events.exited.connect(on_exit)
    gdb.events.stop.connect(stops.append)
    quietly("handle all nostop noprint pass")
    quietly("handle %s stop print" % " ".join(CRASHES[:-1]))
    command = "run"
    while True:
        del stops[:]
        quietly(command)
        command, inferior = "continue", gdb.selected_inferior()
        name = getattr(stops[-1], "stop_signal", None) if stops else None
        living = [each for each in gdb.inferiors() if each.pid and each.threads()]
        if name == "SIGINT":  # Ctrl-C. The latest process says more than the shell that waits for it.
            inferior = living[-1]
            inferior.threads()[-1].switch()
        if name == "SIGINT" or (name in CRASHES and (name == recorded or not is_handled(inferior.pid, name))):
            program = os.readlink("/proc/%d/exe" % inferior.pid)
            return {"status": 128 + getattr(signal, name), "signal": name, "program": program}
        if not inferior.pid:
            # gdb stops whenever a process ends, and can go on only from one that lives.
            if not living or "status" in outcome:
                return outcome
            living[-1].threads()[0].switch()


def frames():
    """Yield the fields of each Frame of the stopped thread, as far as its stack can be read."""
    with open("/proc/%d/maps" % gdb.selected_inferior().pid, errors="replace") as maps:
        mapped = re.findall(r"(?m)^(\w+)-(\w+) .*? (/.*)$", maps.read())
    starts = {path: int(start, 16) for start, _, path in reversed(mapped)}
    with contextlib.suppress(gdb.error):
        frame = gdb.newest_frame()
        while frame is not None:
            address, place = frame.pc(), frame.find_sal()
            path = next((p for start, end, p in mapped if int(start, 16) <= address < int(end, 16)), "")
            line = place.symtab and "%s:%d" % (os.path.basename(place.symtab.filename), place.line)
            yield frame.name(), os.path.basename(path), address - starts.get(path, address), line
            frame = frame.older()


def report(outcome):
    if "signal" in outcome:
        with contextlib.suppress(gdb.error):
            quietly("sharedlibrary")
            quietly("backtrace %d" % MOST_FRAMES)  # Reads more symbols, and says so.
        outcome["frames"] = list(itertools.islice(frames(), MOST_FRAMES))
    with open(gdb.convenience_variable("otel_wf_result").string(), "w") as file:
        json.dump(outcome, file)
    if "signal" in outcome:
        print("\n%s got %s:" % (outcome["program"], outcome["signal"]))
        gdb.execute("backtrace %d" % MOST_FRAMES)
        gdb.execute("frame")
        if gdb.convenience_variable("otel_wf_core") is not None:
            quietly("generate-core-file " + gdb.convenience_variable("otel_wf_core").string())
    elif gdb.convenience_variable("otel_wf_core") is None:
        gdb.execute("quit")


can_hush = bool(quietly("complete set suppress-cli-notifications"))  # From gdb 12 on.
if can_hush:
    quietly("set suppress-cli-notifications on")
result = follow(gdb.convenience_variable("otel_wf_signal").string())
if can_hush:
    quietly("set suppress-cli-notifications off")
report(result)
end
