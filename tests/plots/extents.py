"""Finds texts that are cut off or that collide, by the extents that matplotlib draws them at."""

from itertools import combinations

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

# In pixels. A text's box holds a little blank around its letters.
_SLACK = 0.5


def drawn_texts(figure):
    """Draw a figure, and return the texts that were drawn."""
    texts, draw = [], Text.draw

    def record(text, renderer):
        if text.get_visible() and text.get_text().strip():
            texts.append(text)
        draw(text, renderer)

    Text.draw = record
    try:
        FigureCanvasAgg(figure).draw()
    finally:
        Text.draw = draw
    return texts


def faults(figure):
    texts = drawn_texts(figure)
    boxes = [(text.get_text(), text.get_window_extent().padded(-_SLACK)) for text in texts]
    found = [
        f"{text!r} is cut off"
        for text, box in boxes
        if not all(figure.bbox.contains(x, y) for x, y in box.corners())
    ]
    found += [f"{a!r} hides {b!r}" for (a, x), (b, y) in combinations(boxes, 2) if x.overlaps(y)]
    for legend in figure.legends:
        own, extent = set(legend.findobj(Text)), legend.get_window_extent().padded(-_SLACK)
        others = [box for text, (_, box) in zip(texts, boxes, strict=True) if text not in own]
        if any(map(extent.overlaps, [*others, *(axes.bbox for axes in figure.axes)])):
            found.append("the legend hides something")
    for axes in figure.axes:
        inside = set(axes.texts)
        found += [
            f"{label!r} lies on a panel"
            for text, (label, box) in zip(texts, boxes, strict=True)
            if text not in inside and box.overlaps(axes.bbox)
        ]
    return found
