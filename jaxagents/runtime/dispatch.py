"""Where JAX runs its calls on the CPU."""

import wrapt


def dispatch_inline() -> None:
    """Has JAX run each call in the thread that makes it. This imports nothing, and must precede JAX's first array.

    Every result is needed at once, so handing a call to another thread only adds to each step's latency.
    """
    wrapt.register_post_import_hook(lambda jax: jax.config.update("jax_cpu_enable_async_dispatch", False), "jax")
