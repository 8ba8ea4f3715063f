import io
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from jaxagents.env.unity import images


def sent(image):
    image.save(file := io.BytesIO(), "PNG")
    return SimpleNamespace(png=file.getvalue(), channel_mapping=[0, 1, 2])


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "P"])
@pytest.mark.parametrize("size", [(5, 7), (200, 180)])
def test_images_of_every_kind_and_size_are_what_pillow_opens(mode, size, monkeypatch):
    monkeypatch.setattr(images, "_MOST_THREADS", 3)
    pixels = np.random.default_rng(0).integers(256, size=(5, *size, 4), dtype=np.uint8)  # Large ones take many chunks.
    observations = [sent(Image.fromarray(each if mode == "RGBA" else each[..., :3]).convert(mode)) for each in pixels]
    opened = np.stack([Image.open(io.BytesIO(each.png)).convert("RGB") for each in observations])
    np.testing.assert_array_equal(images.decode_pngs(observations, (3, *size)), np.moveaxis(opened, -1, 1))

    png = observations[1].png
    start = png.index(b"IDAT") + 4
    observations[1].png = png[:start] + bytes(9) + png[start + 9 :]
    with pytest.raises(ValueError, match="damaged"):
        images.decode_pngs(observations, (3, *size))
