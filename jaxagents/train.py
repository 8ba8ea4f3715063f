"""`python -m jaxagents.train`, the counterpart of `mlagents-learn`."""

import os

from jaxagents.command import command, import_safely


def main(argv: list[str] | None = None) -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Unity renders on the same card.
    import_safely("jaxagents.api")
    import jax

    from jaxagents.api import learn
    from jaxagents.config.flags import parse_flags

    flags = parse_flags(argv, "python -m jaxagents.train")
    # Every result is needed at once, so handing a call to another thread only adds to each step's latency.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    with command(debug=flags.get("debug", False)):
        learn(**flags)


if __name__ == "__main__":
    main()
