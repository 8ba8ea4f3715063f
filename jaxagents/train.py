"""`python -m jaxagents.train`, the counterpart of `mlagents-learn`."""

import jax

from jaxagents.api import learn
from jaxagents.command import command
from jaxagents.config.flags import parse_flags


def main(argv: list[str] | None = None) -> None:
    flags = parse_flags(argv, "python -m jaxagents.train")
    # Every result is needed at once, so handing a call to another thread only adds to each step's latency.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    with command(debug=flags.get("debug", False)):
        learn(**flags)


if __name__ == "__main__":
    main()
