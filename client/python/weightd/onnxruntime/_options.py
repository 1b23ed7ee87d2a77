"""A caller's SessionOptions: all that they say, and copies of them that save or load a build.

onnxruntime has no way to list config entries or dimension overrides, so from this import on its
class notes each call that adds something. Of an older object we cannot know that.
"""

import functools
import itertools
import os
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import onnxruntime

from weightd._errors import UnsupportedError

_Options = onnxruntime.SessionOptions
_CPU = "CPUExecutionProvider"
_ONLY_ERRORS = 3
# A model of one Identity node.
_TRIVIAL_MODEL = bytes.fromhex(
    "08083a2f0a100a017812017922084964656e74697479120167"
    "5a0b0a017812060a0408011200620b0a017912060a04080112004202100d"
)
# Their arguments are text and numbers, which say all.
_PLAIN_METHODS = (
    "add_free_dimension_override_by_denotation",
    "add_free_dimension_override_by_name",
    "add_session_config_entry",
)
_PROPERTIES = [
    name
    for name, member in vars(_Options).items()
    if isinstance(member, property) and not name.startswith("log")
]

_calls: weakref.WeakKeyDictionary[Any, list[tuple[str, str]]] = weakref.WeakKeyDictionary()


def _noting(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(options: Any, *arguments: Any, **named: Any) -> Any:
        result = method(options, *arguments, **named)
        if name == "__init__":
            _calls[options] = []
        elif options in _calls:
            _calls[options].append(
                (name, repr((arguments, named)) if name in _PLAIN_METHODS else "")
            )
        return result

    return call


for _name, _member in list(vars(_Options).items()):
    if _name == "__init__" or (callable(_member) and not _name.startswith(("_", "get_", "has_"))):
        setattr(_Options, _name, _noting(_name, _member))


def require_shareable(
    options: Any, providers: Sequence[Any] | None, kwargs: dict[str, Any]
) -> None:
    names = {each[0] if isinstance(each, tuple) else each for each in providers or ()}
    options = options or _Options()
    if names - {_CPU} or (hasattr(options, "has_providers") and options.has_providers()):
        raise UnsupportedError(f"only a session on {_CPU} alone is shared")
    obstacles = [name for name, _ in _calls.get(options, ()) if name not in _PLAIN_METHODS]
    obstacles += filter(
        functools.partial(getattr, options), ("enable_profiling", "optimized_model_filepath")
    )
    if int(kwargs.get("read_config_from_model", os.getenv("ORT_LOAD_CONFIG_FROM_MODEL") == "1")):
        obstacles.append("read_config_from_model")
    if obstacles:
        raise UnsupportedError(f"a session with {obstacles[0]} cannot be shared")


def describe(
    options: Any, providers: Any, provider_options: Any, kwargs: dict[str, Any]
) -> str | None:
    """All that a build depends on beside the model, or None if some of that cannot be seen."""
    options = options or _Options()
    calls = _calls.get(options)
    if calls is None or any(word in text for _, text in calls for word in ("file", "path")):
        return None
    with open("/proc/cpuinfo") as lines:
        first_cpu = itertools.takewhile(str.strip, lines)
        features = [line for line in first_cpu if line.startswith(("flags", "Features"))]
    return repr(
        (
            onnxruntime.__version__,
            onnxruntime.get_build_info(),
            onnxruntime.get_available_providers(),
            features,
            sorted(each for each in os.environ.items() if each[0].startswith(("ORT_", "MLAS_"))),
            [getattr(options, name) for name in _PROPERTIES],
            calls,
            [each for each in providers or () if each != _CPU],
            provider_options,
            sorted(kwargs.get("disabled_optimizers") or ()),
        )
    )


def for_saving(options: Any, graph: Path, weights: str) -> Any:
    saving = _copy(options)
    saving.optimized_model_filepath = str(graph)
    saving.log_severity_level = _ONLY_ERRORS  # It would warn that the result suits only this CPU.
    saving.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", weights
    )
    saving.add_session_config_entry("session.save_external_prepacked_constant_initializers", "1")
    return saving


def for_loading(options: Any) -> Any:
    loading = _copy(options)
    loading.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return loading


def _copy(options: Any) -> Any:
    """Only a session can make one."""
    if options is None:
        return _Options()
    session = onnxruntime.InferenceSession(_TRIVIAL_MODEL, options, [_CPU], enable_fallback=0)
    return session.get_session_options()
