"""`python -m jaxagents.train`, the counterpart of `mlagents-learn`."""

from jaxagents.commands.shell import command, keep_compilations, load_plugins, trainer_process


def main(argv: list[str] | None = None) -> None:
    keep_compilations()
    with trainer_process():
        from jaxagents.config.flags import parse_flags

        flags = parse_flags(argv, "python -m jaxagents.train")
        from jaxagents.api.training import learn

        with command(debug=flags.get("debug", False)):
            load_plugins(flags.pop("plugin", None))
            learn(**flags)


if __name__ == "__main__":
    main()
