"""The `adversharing` command."""

import sys

from adversharing.errors import (
    InputError,
    MissingExtraError,
    TrainingError,
    printable,
    require_training,
)


def main() -> None:
    """Runs the command line. What a user can mend is shown as one line, with no traceback."""
    try:
        require_training()
        from adversharing.cli.app import app

        app(prog_name="adversharing")
    except (InputError, TrainingError, MissingExtraError) as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))


def _fail(message: str) -> None:
    sys.exit(f"error: {printable(message)}")


if __name__ == "__main__":
    main()
