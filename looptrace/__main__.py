"""The `looptrace` command."""

import sys


def main() -> None:
    if sys.platform == "win32":  # where the commands cannot even be imported
        sys.exit("looptrace: Windows is not supported. Run it inside WSL.")
    from looptrace import cli

    cli.main()


if __name__ == "__main__":
    main()
