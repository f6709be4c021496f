"""Where the ``otel-wf`` command starts."""

import sys


def main() -> None:
    if sys.argv[1:2] == ["exec"]:
        from otel_wf.cli.quick_exec import exec_if_plain

        exec_if_plain(sys.argv[2:])
    from otel_wf.cli.main import main as commands

    commands()


if __name__ == "__main__":
    main()
