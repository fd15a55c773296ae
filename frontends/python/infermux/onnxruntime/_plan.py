"""How a session's arguments become a compiled model. A forked child follows the same plan again."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from .. import _native
from .._core import Core
from .._errors import BadConfigError, ForkedError, UnsupportedError
from .._log import logger
from .._model import Model
from .._options import OPTIONS
from . import _original, _provider_options, _providers, _recording
from ._described import ModelMetadata
from ._options import Options, Suggestion
from ._source import Source

_FOR_CORE = {"simulate", "plugin_paths"}
OWN_KEYWORDS = {*_FOR_CORE, *OPTIONS, "devices", "files", "on_event"}
# The options that an unchanged program takes from `INFERMUX_…`, and how each is read.
_VARIABLES: dict[str, Callable[[str], object]] = {
    "precision": str,
    "tolerance": float,
    "tune": {"0": False, "false": False, "1": True, "true": True}.__getitem__,
}


class Plan:
    def __init__(
        self,
        source: Source,
        sess_options: Any,
        providers: Sequence[Any] | None,
        provider_options: Sequence[dict[Any, Any]] | None,
        keywords: dict[str, Any],
        *,
        can_hand_over: bool,
    ) -> None:
        """With `can_hand_over`, as under `install`, ONNX Runtime itself takes whatever infermux cannot serve."""
        self.source, self.keywords, self.can_hand_over = source, keywords, can_hand_over
        if int(keywords.get("read_config_from_model", os.environ.get("ORT_LOAD_CONFIG_FROM_MODEL") == "1")) == 1:
            raise UnsupportedError("infermux does not support read_config_from_model")
        if _recording.is_seeded:
            raise UnsupportedError("infermux does not support onnxruntime.set_seed")
        self.providers = _providers.read(providers, provider_options)
        self.options = Options(sess_options, keywords.get("disabled_optimizers"), must_be_known=can_hand_over)
        # The program may go on to change its options for another session.
        self.given_options, self.sess_options = sess_options, _recording.copy_of(sess_options)
        # ONNX Runtime ignores a keyword that it does not know, so an unchanged program may pass any.
        self._own = {key: value for key, value in keywords.items() if key in OWN_KEYWORDS and not can_hand_over}
        self._own.setdefault("batching", os.environ.get("INFERMUX_BATCHING") == "1")
        for keyword, read in _VARIABLES.items():
            if keyword not in self._own and (text := os.environ.get(f"INFERMUX_{keyword.upper()}", "").strip()):
                try:
                    self._own[keyword] = read(text.lower())
                except (KeyError, ValueError):
                    raise BadConfigError(f"INFERMUX_{keyword.upper()} cannot be {text!r}") from None
        self._devices: str | None = self._own.pop("devices", None) or os.environ.get("INFERMUX_DEVICES")

    def compile(self) -> Model:
        if _native.was_forked_while_compiling():
            raise ForkedError("this process was forked while its parent was compiling a model")
        own = dict(self._own)
        core = Core.shared(**{key: own.pop(key) for key in _FOR_CORE & own.keys()})
        settings, cache_dir = self._follow_providers(core)
        own["cache_dir"] = own.get("cache_dir") or cache_dir
        devices = self._devices or _providers.device_string(
            core, self.providers, self.options, can_hand_over=self.can_hand_over
        )
        with self.source.unchanged() as source:
            model = core._compile_model(
                source, devices, (self.options.suggestions() + settings, not self._devices), **own
            )
        if self._devices and (option := self.options.needs_onnx_runtime):
            others = [it.name for it in model.stats().devices if not _providers.follows_options(it.name)]
            if others:
                logger.warning("the session option %s has no effect on %s", option, ", ".join(others))
        self.source.hold(model._handle.original_files())
        return model

    def _follow_providers(self, core: Core) -> tuple[list[Suggestion], str | None]:
        """The settings and the cache's folder that the providers' options ask for."""
        settings, cache_dir = [], None
        for provider, options in self.providers.items():
            meaning = _provider_options.translate(provider, options)
            settings += meaning.settings
            # Programs list providers that this machine may lack, and the options of those mean nothing here.
            if (meaning.cache_dir or meaning.ignored) and _providers.devices_of(core, provider, options):
                cache_dir = cache_dir or meaning.cache_dir or None
                if keys := ", ".join(meaning.ignored):
                    logger.warning("infermux ignores these options of %s: %s", provider, keys)
        return settings, cache_dir

    def open_theirs(self) -> Any:
        """The session that the program would have had without infermux."""
        keywords = {key: value for key, value in self.keywords.items() if key not in OWN_KEYWORDS}
        providers = list(self.providers.items()) or None
        with self.source.unchanged() as source:
            return _original.open_session(source, self.sess_options, providers, **keywords)

    def read_metadata(self) -> ModelMetadata:
        with self.source.unchanged() as source:
            if fields := _native.read_metadata(source):
                return ModelMetadata(**fields)
        theirs = self.open_theirs().get_modelmeta()
        return ModelMetadata(**{name: getattr(theirs, name) for name in vars(ModelMetadata())})

    def infer_outputs(self) -> dict[str, Any]:
        """ONNX Runtime's descriptions, from a session that is loaded, but not made ready to run."""
        if _original.package is None:
            return {}
        if self.options.dimensions or self.options.has_denotations:
            session = self.open_theirs()
            return {each.name: _Inferred(each) for each in session.get_outputs()}
        options = self.sess_options or _original.package.SessionOptions()
        with self.source.unchanged() as source:
            loaded = _original.native.InferenceSession(options, source, isinstance(source, str), False)
        return {each.name: _Inferred(each) for each in loaded.outputs_meta}


class _Inferred:
    """A copy of ONNX Runtime's `NodeArg`, which would itself keep the session alive."""

    def __init__(self, theirs: Any) -> None:
        self.type, self.shape = theirs.type, theirs.shape
