"""Has transformers load what cannot be shared, from the folder that was found."""

import json
from typing import Any

import transformers

from weightd._errors import NotFoundError
from weightd.transformers import _recipe
from weightd.transformers._finding import Place


def load(place: Place, model_class: Any, dtype: Any, options: dict[str, Any]) -> Any:
    model_class = model_class or _choose_class(place, options.get("trust_remote_code"))
    if dtype is not None:
        options = options | {"dtype": _recipe.in_full(dtype)}
    loaded = model_class.from_pretrained(str(place.folder), **options)
    model = loaded[0] if options.get("output_loading_info") else loaded
    if model.name_or_path == str(place.folder):
        model.name_or_path = model.config.name_or_path = place.given
    return loaded


def _choose_class(place: Place, trust_remote_code: bool | None) -> Any:
    if not (place.folder / "config.json").is_file():
        raise NotFoundError(
            f"{place.given!r} is not a folder with a config.json; give a transformers model or "
            "a model_class, or use weightd.open for bare tensors"
        )
    config = json.loads((place.folder / "config.json").read_bytes())
    if not _recipe.needs_own_code(config, trust_remote_code):
        return _recipe.choose_class(transformers.AutoConfig.from_pretrained(place.folder), None)
    autos = {
        auto: str(reference).rpartition(".")[2]
        for auto, reference in config["auto_map"].items()
        if auto.startswith("AutoModel") and hasattr(transformers, auto)
    }
    named = [auto for auto, name in autos.items() if name in (config.get("architectures") or ())]
    usual = "AutoModelForCausalLM" if "AutoModelForCausalLM" in autos else "AutoModel"
    return getattr(transformers, named[0] if named else usual)
