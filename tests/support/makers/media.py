"""Pictures and sound as people really save them.

samples/speech.ogg is Piper's voice from the public LJ Speech recordings, saying:
"The weather is very nice today, and we are going to the park."
"""

import io
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw

RATE = 16000
SPEECH = Path(__file__).parents[2] / "samples/speech.ogg"
EXIF_ORIENTATION, TURNED_LEFT = 0x0112, 6


def drawing(size=(320, 240)):
    image = Image.new("RGB", (320, 240), "skyblue")
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 170, 320, 240), "green")
    draw.rectangle((90, 100, 200, 190), "firebrick")
    draw.polygon(((75, 100), (145, 45), (215, 100)), "saddlebrown")
    draw.ellipse((250, 15, 300, 65), "yellow")
    return image.resize(size)


def clock(ground):
    """A clock's face in black ink."""
    image = Image.new("RGBA", (224, 224), ground)
    draw = ImageDraw.Draw(image)
    draw.ellipse((12, 12, 212, 212), outline="black", width=6)
    for angle in np.arange(12) * np.pi / 6:
        way = np.array([np.sin(angle), np.cos(angle)])
        draw.line([*(112 + 80 * way), *(112 + 95 * way)], "black", 4)
    draw.line((112, 45, 112, 112, 155, 135), "black", 5)
    return image


def write_disguised_pictures(root):
    """By file name, how each looks, where converting it to RGB would give something else."""
    ink, on_white = clock((0, 0, 0, 0)), clock("white").convert("RGB")
    grey = drawing().convert("L")
    deep = np.asarray(grey, np.uint16) * 257
    keyed = Image.fromarray(np.asarray(ink.getchannel("A")) // 255).convert("P")
    keyed.putpalette([9, 9, 9, 0, 0, 0])
    keyed.info["transparency"] = 0
    pictures = {
        **dict.fromkeys(("ink.png", "ink.tiff"), (ink, on_white)),
        **dict.fromkeys(("keyed.png", "keyed.gif"), (keyed, on_white)),
        "grey_ink.png": (ink.convert("LA"), on_white),
        **dict.fromkeys(("deep.png", "deep.tiff", "deep.pgm"), (Image.fromarray(deep), grey)),
        "float.tiff": (Image.fromarray(np.asarray(grey, np.float32) / 255), grey),
    }
    for name, (image, _) in pictures.items():
        image.save(root / name)
    return {name: look for name, (_, look) in pictures.items()}


def write_pictures(root):
    """Returns their paths."""
    exif = Image.Exif()
    exif[EXIF_ORIENTATION] = TURNED_LEFT
    pictures = {
        "plain.jpg": (drawing(), {}),
        "grey.png": (drawing((100, 300)).convert("L"), {}),
        "palette.gif": (drawing().convert("P"), {}),
        "print.jpg": (drawing().convert("CMYK"), {}),
        "rotated.jpg": (drawing().rotate(90, expand=True), {"exif": exif}),
    }
    for name, (image, options) in pictures.items():
        image.save(root / name, **options)
    return [root / name for name in pictures]


def speech():
    """As samples at `RATE`."""
    resampler = av.AudioResampler("fltp", "mono", RATE)
    with av.open(SPEECH) as file:
        frames = [piece for frame in file.decode(audio=0) for piece in resampler.resample(frame)]
    return np.concatenate([frame.to_ndarray()[0] for frame in frames])


def write_sound(path, samples, codec, rate=RATE, layout="mono", title=None):
    frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
    frame.sample_rate = RATE
    with av.open(path, "w") as file:
        if title:
            file.metadata["title"] = title
        stream = file.add_stream(codec, rate, layout=layout)
        file.mux([*stream.encode(frame), *stream.encode(None)])


def film():
    """An MP4 file, and its frames."""
    with av.open(packed := io.BytesIO(), "w", "mp4") as file:
        stream = file.add_stream("mpeg4", 8, width=64, height=48)
        for step in range(8):
            file.mux(stream.encode(av.VideoFrame.from_image(drawing((64, 48)).rotate(10 * step))))
        file.mux(stream.encode(None))
    with av.open(io.BytesIO(packed.getvalue())) as file:
        frames = [frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)]
    return packed.getvalue(), np.stack(frames)
