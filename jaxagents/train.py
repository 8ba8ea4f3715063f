"""`python -m jaxagents.train`, the counterpart of `mlagents-learn`."""

from jaxagents.api import learn
from jaxagents.command import command
from jaxagents.config.flags import parse_flags


def main(argv: list[str] | None = None) -> None:
    flags = parse_flags(argv, "python -m jaxagents.train")
    with command(debug=flags.get("debug", False)):
        learn(**flags)


if __name__ == "__main__":
    main()
