"""Functions from an `Environment` to another, with the same leaves and the same kind of state."""

from collections.abc import Callable

from jaxrl.control import Environment, wrapper_specs
from jaxrl.control.wrapper_specs import Wrappers
from jaxrl.wrappers.images import pixels
from jaxrl.wrappers.repeat import repeat_action
from jaxrl.wrappers.rescale import rescale_action
from jaxrl.wrappers.stack import stack_observations

__all__ = ["apply", "pixels", "repeat_action", "rescale_action", "stack_observations"]


def apply(env: Environment, wrappers: Wrappers) -> Environment:
    """`env` inside `wrappers`, which are the `wrappers` of a policy or of another environment."""
    functions: dict[str, Callable[..., Environment]] = {
        function.__name__: function
        for function in (pixels, repeat_action, rescale_action, stack_observations)
    }
    if options := wrapper_specs.options(wrappers):
        env = env.replace(**options)
    for spec in wrapper_specs.without(wrappers, wrapper_specs.OPTIONS):
        env = functions[spec.name](env, *spec.arguments)
    return env
