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


def write_pictures(root):
    """Returns their paths."""
    clear = drawing().convert("RGBA")
    clear.putalpha(Image.linear_gradient("L").resize(clear.size))
    exif = Image.Exif()
    exif[EXIF_ORIENTATION] = TURNED_LEFT
    pictures = {
        "plain.jpg": (drawing(), {}),
        "grey.png": (drawing((100, 300)).convert("L"), {}),
        "clear.png": (clear, {}),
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


def write_sound(path, samples, codec, rate=RATE, layout="mono"):
    frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
    frame.sample_rate = RATE
    with av.open(path, "w") as file:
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
