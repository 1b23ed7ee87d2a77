"""transformers models on shared weights."""

import hashlib
import json
from typing import Any

import torch
import transformers

import weightd
from weightd._options import OnProgress, Path, Reach, name_dtype
from weightd.transformers import _assembly, _building, _checkpoint, _planning, _recipe, _sharing

__all__ = ["from_pretrained"]


def from_pretrained(
    source_or_name: Path,
    *,
    model_class: Any = None,
    dtype: torch.dtype | str | None = None,
    revision: str | None = None,
    numa: str | None = None,
    node: int | None = None,
    timeout: float | None = None,
    progress: OnProgress | None = None,
    runtime_dir: Path | None = None,
    **config_overrides: Any,
) -> Any:
    """What transformers' `from_pretrained` returns, with one copy of the weights on the host.

    Args:
        source_or_name: A model folder, a model in the Hugging Face cache, or the daemon's name for
            a model. Nothing is downloaded.
        model_class: An Auto class or a model class. By default, the config's first architecture.
        dtype: By default, the checkpoint's own.
        revision: Of a model in the Hugging Face cache.
        config_overrides: Changes to the config, such as `attn_implementation="eager"`.

    The other arguments are those of `weightd.open`.
    """
    reach = Reach(numa=numa, node=node, timeout=timeout, progress=progress, runtime_dir=runtime_dir)
    checkpoint = _checkpoint.find(source_or_name, revision, reach)
    recipe = _recipe.read(checkpoint, model_class, dtype, config_overrides)
    names = _Names(checkpoint, recipe)
    model = _assembly.make_skeleton(recipe)
    shared, placement = _find_earlier(model, names, reach) or _share(
        model, checkpoint, recipe, names, reach
    )
    with shared:
        checkpoint.require_unchanged()
        _assembly.fill(model, shared, placement, checkpoint, recipe)
        _sharing.check(model, shared, placement)
    return model


class _Names:
    """What the daemon calls the results of one recipe."""

    def __init__(self, checkpoint: _checkpoint.Checkpoint, recipe: _recipe.Recipe) -> None:
        versions = (weightd.__version__, transformers.__version__, torch.__version__)
        request = (checkpoint.location, recipe.identity())
        self.key = _digest(request, checkpoint.identity(), recipe.config_identity(), versions)
        stem = f"{checkpoint.label}.{name_dtype(recipe.dtype)}"
        # This outlasts new files and libraries, so that the new build replaces the old.
        self.published = f"{stem}.built-{_digest(request)[:12]}"
        # That a model has this name proves that an earlier worker found it fit to use as it is.
        self.variant = f"{stem}.{self.key[:12]}"
        self.variant_to_rename = f"{stem}.renamed-{self.key[:12]}"


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=repr).encode()).hexdigest()


def _find_earlier(
    model: Any, names: _Names, reach: Reach
) -> tuple[weightd.Model, _planning.Placement] | None:
    """Spares later workers the planning, which takes longer than all the rest."""
    if variant := _checkpoint.open_if_loaded(names.variant, reach):
        return variant, _planning.place_by_name(model, variant.keys())
    published = _checkpoint.open_if_loaded(names.published, reach)
    if published and _building.key_of(published) == names.key:
        return published, _building.placement_of(published)
    return None


def _share(
    model: Any,
    checkpoint: _checkpoint.Checkpoint,
    recipe: _recipe.Recipe,
    names: _Names,
    reach: Reach,
) -> tuple[weightd.Model, _planning.Placement]:
    """Plans from the headers alone, so that the daemon never keeps a form that nobody uses."""
    plan = _planning.plan(model, checkpoint.stored, recipe.dtype)
    if plan and not plan.converts:
        return checkpoint.attached or weightd.open(checkpoint.folder, "pt", **reach), plan.placement
    if plan and not checkpoint.attached:
        by_name = plan.placement == _planning.place_by_name(model, checkpoint.stored)
        name = names.variant if by_name else names.variant_to_rename
        variant = weightd.open(name, "pt", source=checkpoint.folder, dtype=recipe.dtype, **reach)
        return variant, plan.placement
    published = _building.get_or_build(names.published, names.key, checkpoint, recipe, reach)
    return published, _building.placement_of(published)
