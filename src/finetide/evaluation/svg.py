"""Small charts as SVG, which stay legible on a phone and need no plotting library in every run."""

import base64
import html
import math
from collections.abc import Iterable
from dataclasses import dataclass

BLUE = "#1f6feb"
GREY = "#59636e"

# In pixels. At this width, a phone shows the text at nearly its full size.
WIDTH = 400
HEIGHT = 260
LEFT = 68
RIGHT = WIDTH - 22
TOP = 12
BOTTOM = HEIGHT - 46
MOST_STEPS = 5  # between an axis's ticks


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: dict[float, str]  # each label by its place

    def share(self, value: float) -> float:
        """How far along the axis a value lies."""
        return (value - self.low) / (self.high - self.low)


def axis_for(title: str, values: Iterable[float], unit: str = "", min_step: float = 0) -> Axis:
    """An axis that holds all finite values, and has round numbers at its ticks and ends."""
    finite = [float(value) for value in values if math.isfinite(value)] or [0.0]
    low = min(finite)
    high = max(finite)
    rough_step = max((high - low) / MOST_STEPS, min_step) or abs(high) / MOST_STEPS or 1
    power = 10 ** math.floor(math.log10(rough_step))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= rough_step)

    last = math.ceil(high / step)
    first = min(math.floor(low / step), last - 1)
    ticks = {count * step: _short(count * step) + unit for count in range(first, last + 1)}
    return Axis(title, first * step, last * step, ticks)


def _short(number: float) -> str:
    """Such as `1.5M`, as whole numbers of that size would run into one another."""
    for size, suffix in ((1e9, "bn"), (1e6, "M")):
        if abs(number) >= size:
            return f"{number / size:,.7g}{suffix}"
    return f"{number / 1000:.7g}k" if abs(number) >= 10_000 else f"{number:,.7g}"


class Chart:
    """Lines and dots between two axes. Places are given in the axes' own units."""

    def __init__(self, x: Axis, y: Axis) -> None:
        self.x = x
        self.y = y
        self._marks: list[str] = []

    def line(self, xs: Iterable[float], ys: Iterable[float]) -> None:
        self._polyline(xs, ys, f'stroke="{BLUE}" stroke-width="2" class="line"')

    def guide(self, xs: Iterable[float], ys: Iterable[float]) -> None:
        self._polyline(xs, ys, f'stroke="{GREY}" stroke-dasharray="5 4"')

    def dots(
        self, xs: Iterable[float], ys: Iterable[float], radius: float = 5, opacity: float = 1
    ) -> None:
        circles = (f'<circle cx="{x}" cy="{y}" r="{radius}"/>' for x, y in self._pixels(xs, ys))
        self._marks.append(f'<g fill="{BLUE}" fill-opacity="{opacity}">{"".join(circles)}</g>')

    def note(self, words: str, x: float, y: float) -> None:
        """Words beside a place on a falling line: below it to the left, or above to the right."""
        is_left = self.x.share(x) < 0.4
        is_below = self.y.share(y) > (0.9 if is_left else 0.1)  # as far as there is room
        left = self._x_pixel(x) + (10 if is_left else -10)
        top = self._y_pixel(y) + (20 if is_below else -8)
        place = f'x="{left:.1f}" y="{top:.1f}" text-anchor="{"start" if is_left else "end"}"'
        halo = 'stroke="#fff" stroke-width="4" paint-order="stroke" font-weight="600"'
        self._marks.append(_text(words, f"{place} {halo}"))

    def band(self, low: float, high: float) -> None:
        top = self._y_pixel(high)
        size = f'width="{RIGHT - LEFT}" height="{self._y_pixel(low) - top:.1f}"'
        self._marks.append(f'<rect x="{LEFT}" y="{top}" {size} fill="{GREY}" opacity=".15"/>')

    def as_svg(self) -> str:
        parts = []
        for value, label in self.y.ticks.items():
            y = self._y_pixel(value)
            parts.append(f'<path d="M{LEFT} {y}H{RIGHT}" stroke="#e4e8ec"/>')
            parts.append(_text(label, f'x="{LEFT - 6}" y="{y + 4:.1f}" text-anchor="end"'))
        for value, label in self.x.ticks.items():
            x = self._x_pixel(value)
            parts.append(f'<path d="M{x} {BOTTOM}v4" stroke="{GREY}"/>')
            parts.append(_text(label, f'x="{x}" y="{BOTTOM + 18}"'))

        upright = f'transform="translate(12 {(TOP + BOTTOM) / 2}) rotate(-90)"'
        parts.append(_text(self.y.title, upright))
        parts.append(_text(self.x.title, f'x="{(LEFT + RIGHT) / 2}" y="{HEIGHT - 8}"'))
        return "".join(parts + self._marks)

    def _polyline(self, xs: Iterable[float], ys: Iterable[float], style: str) -> None:
        points = " ".join(f"{x},{y}" for x, y in self._pixels(xs, ys))
        self._marks.append(f'<polyline points="{points}" fill="none" {style}/>')

    def _pixels(self, xs: Iterable[float], ys: Iterable[float]) -> list[tuple[float, float]]:
        """The points' pixels, each once. The NaN of a training that diverged has none."""
        points = ((x, y) for x, y in zip(xs, ys, strict=True) if math.isfinite(x + y))
        return list(dict.fromkeys((self._x_pixel(x), self._y_pixel(y)) for x, y in points))

    def _x_pixel(self, value: float) -> float:
        return round(LEFT + self.x.share(value) * (RIGHT - LEFT), 1)

    def _y_pixel(self, value: float) -> float:
        return round(BOTTOM - self.y.share(value) * (BOTTOM - TOP), 1)


def data_url(*charts: Chart) -> str:
    """The charts, one below the other, as an address that a report or an artifact can show."""
    height = HEIGHT * len(charts)
    drawn = "".join(
        f'<g transform="translate(0 {HEIGHT * number})">{chart.as_svg()}</g>'
        for number, chart in enumerate(charts)
    )
    picture = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" font-family="system-ui, sans-serif" font-size="13" '
        f'text-anchor="middle"><rect width="100%" height="100%" fill="#fff"/>{drawn}</svg>'
    )
    return "data:image/svg+xml;base64," + base64.b64encode(picture.encode()).decode()


def _text(words: str, place: str) -> str:
    return f'<text {place} fill="{GREY}">{html.escape(words)}</text>'
