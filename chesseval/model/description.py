"""From the steps of `model.head.ops`, or from the keys that stand for them, to a `Head`."""

import math
from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from typing import Any

from chesseval.config.checks import call, integer, one_of, plain_name, positive
from chesseval.config.model import MAX_DENSE, ModelConfig
from chesseval.errors import ConfigError
from chesseval.model import operations
from chesseval.model.activations import ACTIVATIONS
from chesseval.model.dense import SHORTCUTS, SUMMATIONS, Arithmetic, Dense
from chesseval.model.head import Head
from chesseval.model.operations import ROUNDINGS, Accumulators, Clip, Operation, Product, Psqt, Ratio, Rescale
from chesseval.model.tensors import DTYPES, INT16_MAX, Layer, largest

MAX_STEPS, MAX_UNITS = 200, 1 << 19
PRODUCT_SHIFT = 8  # the first of `model.dense` takes products of two activations shifted down by this, rounded
_FRACTIONS = ("scale", "sum_scale", "bias_scale", "top", "low", "high", "offset", "limit", "bias_limit", "by")


def standard_steps(config: ModelConfig) -> Iterator[Any]:
    """Yield the steps that `model.activation` and `model.dense` stand for: the nets of bullet's examples."""
    one_of("model.activation", config.activation, ACTIVATIONS)
    if config.activation == "pairwise" and config.hidden % 2:
        raise ConfigError(f"model.hidden must be even for the pairwise activation, not {config.hidden}")
    qa, qb = config.qa, config.qb
    finer = ACTIVATIONS[config.activation](Accumulators(config.views, config.hidden, qa)).scale != qa
    yield config.activation
    if not config.dense:
        # Engines multiply one factor of such an activation by its weight in 16 bits.
        shortcut = "product" if config.activation in ("screlu", "pairwise") else None
        limits = {"limit": min(127, INT16_MAX // qa) / qb, "bias_limit": (INT16_MAX - 1) / (qa * qb)}
        sums = {"sum_scale": qa * qb, "rounding": "trunc", "bits": 64 if finer else 32, "in_16_bits": shortcut}
        yield {"op": "dense", "name": "out", "type": "int16", "bias": "int16", **limits, **sums}
        return
    if finer:
        yield {"op": "rescale", "scale": Fraction(qa * qa, 1 << PRODUCT_SHIFT), "rounding": "nearest"}
    for number, width in enumerate(config.dense, 1):
        kind = "int8" if number == 1 else "float32"
        yield {"op": "dense", "name": f"l{number}", "outputs": width, "type": kind, "bias": "float32"}
        yield "screlu"
    yield {"op": "dense", "name": "out", "type": "float32"}


def _number(key: str, value: Any) -> Any:
    """Read a number, or text such as 9600/127. Scales are kept as exact fractions."""
    if isinstance(value, str):
        value = Fraction(*map(int, value.split("/")))
    if isinstance(value, bool) or not abs(value) < 2**62:
        raise ValueError(f"{key} is {value!r}")
    if key.endswith("scale"):
        positive(key, float(value))
    return Fraction(str(value)) if key.endswith("scale") or key == "by" else float(value)


class _Steps:
    """The steps beside the activations. A method's positional arguments are `of`, and its keywords the options."""

    def __init__(self, config: ModelConfig) -> None:
        self._config = config

    def dense(
        self,
        x: Operation,
        *,
        name: str,
        outputs: int | None = None,
        type: str | None = None,
        scale: Fraction | None = None,
        limit: float | None = None,
        bias: str | None = None,
        bias_scale: Fraction | None = None,
        bias_limit: float | None = None,
        sum_scale: Fraction | None = None,
        rounding: str = "floor",
        **arithmetic: Any,
    ) -> Operation:
        kind = type or ("int8" if x.is_integer else "float32")
        bias = bias or ("float32" if kind == "float32" else "int32")
        how = _arithmetic(arithmetic)
        for key, value, choices in (("type", kind, DTYPES), ("bias", bias, DTYPES), ("rounding", rounding, ROUNDINGS)):
            one_of(key, value, choices)
        positive("limit", limit)
        positive("bias_limit", bias_limit)
        buckets = self._config.output_buckets
        shape = (buckets,) if outputs is None else (buckets, integer("outputs", outputs, 1, MAX_DENSE))
        weights = Layer((*shape, x.width), limit=limit or math.inf, matrix=True)
        biases = Layer(shape, limit=bias_limit or math.inf)
        if kind == "float32":
            if bias != "float32" or scale or bias_scale or sum_scale:
                raise ConfigError("float weights have a float bias, and no scales")
            x = x if not x.is_integer and x.scale == 1 else self.rescale(x, rounding="float")
            return Dense(x, name, weights, biases, Fraction(1), how)
        if not x.is_integer:
            raise ConfigError("integer weights need an integer input; first use {op: rescale, rounding: trunc}")

        scale = scale or Fraction(self._config.qb)
        sum_scale = sum_scale or x.scale * scale
        how = how._replace(sum_ratio=Ratio.of(sum_scale / (x.scale * scale), rounding))
        weights = _quantised(weights, kind, scale)._replace(rounded=self._config.qat)
        if bias != "float32":
            biases = _quantised(biases, bias, bias_scale or sum_scale)
            how = how._replace(bias_ratio=Ratio.of(sum_scale / (bias_scale or sum_scale), "trunc"))
        return Dense(x, name, weights, biases, sum_scale, how)

    def rescale(
        self, x: Operation, *, scale: Fraction | None = None, shift: int | None = None, rounding: str | None = None
    ) -> Operation:
        rounding = rounding or ("floor" if x.is_integer else "float")
        one_of("rounding", rounding, (*ROUNDINGS, "float"))
        if shift is not None:
            fraction = Fraction(2) ** -integer("shift", shift, -40, 40)
            return Rescale(x, fraction, scale or x.scale * fraction, rounding)
        if scale is None and rounding != "float":
            raise ConfigError("it needs a scale or a shift")
        return Rescale(x, (scale or 1) / x.scale, scale or Fraction(1), rounding)

    def clip(self, x: Operation, *, low: float = -math.inf, high: float = math.inf, offset: float = 0) -> Operation:
        return Clip(x, low, high, offset)

    def times(self, x: Operation, *, by: Fraction) -> Operation:
        return operations.times(x, by)

    def product(self, a: Operation, b: Operation) -> Operation:
        return Product(a, b)

    def add(self, first: Operation, second: Operation, *others: Operation) -> Operation:
        return operations.add(first, second, *others)

    def concat(self, first: Operation, second: Operation, *others: Operation) -> Operation:
        return operations.concat(first, second, *others)

    def split(self, x: Operation, *, widths: list[int]) -> list[Operation]:
        return operations.split(x, [integer("each of widths", width, 1, x.width) for width in widths])

    def psqt(self, _before: Operation, *, scale: Fraction) -> Operation:
        return Psqt(scale)


def _arithmetic(options: Mapping[str, Any]) -> Arithmetic:
    how = call(Arithmetic, sum_ratio=Ratio(), bias_ratio=Ratio(), **options)
    one_of("in_16_bits", how.in_16_bits, SHORTCUTS)
    one_of("summation", str(how.summation), SUMMATIONS)
    integer("bits", how.bits, 16, 64)
    if integer("lanes", how.lanes, 1, 64).bit_count() != 1:
        raise ConfigError(f"lanes must be a power of two, not {how.lanes}")
    return how


def _quantised(layer: Layer, kind: str, scale: Fraction) -> Layer:
    """Limit a layer to what its type holds. 32 bits get a margin, since float32 cannot hold their largest value."""
    fits = min(largest(DTYPES[kind]), 1 << 30) / scale
    return layer._replace(dtype=DTYPES[kind], scale=float(scale), limit=min(layer.limit, float(fits)))


def _as_list(item: Any) -> list[Any]:
    if item is None:
        return []
    return item if isinstance(item, list) else [item]


def _take_step(
    step: Any, makers: Mapping[str, Callable[..., Any]], last: Operation, named: dict[str, Operation]
) -> list[Operation]:
    """Return the step's results, and add any names to `named`."""
    options = dict(step) if isinstance(step, Mapping) else {"op": step}
    kind = str(options.pop("op", None))
    one_of("op", kind, makers)
    sources = _as_list(options.pop("of", None))
    names = _as_list(options.get("name") if kind == "dense" else options.pop("name", None))
    integer("the length of `of`", len(sources), 0, 16)
    for source in sources:
        one_of("each of `of`", str(source), named)
    options |= {key: _number(key, options[key]) for key in _FRACTIONS if options.get(key) is not None}
    made = call(makers[kind], *[named[source] for source in sources] or [last], **options)
    results = made if isinstance(made, list) else [made]
    if (names or len(results) > 1) and len(names) != len(results):
        raise ConfigError(f"it has {len(results)} result(s), so `name` must have as many")
    for name, result in zip(names, results, strict=False):
        if plain_name("name", name) in named:
            raise ConfigError(f"the name {name} is taken")
        named[name] = result
    return results


def build_head(config: ModelConfig) -> Head:
    steps = config.head.ops or list(standard_steps(config))
    if len(steps) > MAX_STEPS:
        raise ConfigError(f"a head may have up to {MAX_STEPS} steps, not {len(steps):,}")
    makers = ACTIVATIONS | {name: getattr(_Steps(config), name) for name in vars(_Steps) if not name.startswith("_")}
    accumulators = Accumulators(config.views, config.hidden, config.qa)
    named: dict[str, Operation] = {"accumulators": accumulators}
    results: list[list[Operation]] = []
    for number, step in enumerate(steps, 1):
        try:
            results.append(_take_step(step, makers, results[-1][0] if results else accumulators, named))
        except (ValueError, TypeError, ZeroDivisionError) as error:
            raise ConfigError(f"model.head.ops, step {number}, {str(step)[:120]}: {error}") from None
        named.setdefault("activations", results[0][0])
    last = results[-1][0]
    if last.width != 1:
        raise ConfigError(f"model.head.ops must end in one unit, the score, not in {last.width}")
    scale = Fraction(str(config.eval_scale))
    first = steps[0]["op"] if isinstance(steps[0], Mapping) else steps[0]
    head = Head(accumulators, Rescale(last, scale / last.scale, scale, "trunc"), named, first)
    _check_uses(head, results)
    integers = [name for name, x in named.items() if x.is_integer and x in head.operations]
    for name in config.head.within or ():
        one_of("each of model.head.within", name, integers)
    return head


def _check_uses(head: Head, results: list[list[Operation]]) -> None:
    used = set(head.operations)
    for number, made in enumerate(results, 1):
        if used.isdisjoint(made):
            raise ConfigError(f"model.head.ops, step {number}: the score does not depend on its result")
    if sum(operation.width for operation in head.operations) > MAX_UNITS:
        raise ConfigError(f"model.head.ops: all steps together may have up to {MAX_UNITS:,} units")
    if head.accumulators not in head.operations or not head.dense:
        raise ConfigError("model.head.ops: the score must depend on the accumulators, through a dense layer")
    if sum(isinstance(operation, Psqt) for operation in head.operations) > 1:
        raise ConfigError("model.head.ops may have one psqt")
