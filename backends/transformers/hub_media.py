"""Images, sound and video from a request's bytes. A pipeline would open text as a URL or a path."""

import array
import base64
import io
import itertools
import re
import wave
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from triton_backend.batches import BadRequest
from triton_backend.images import as_seen

MAX_PIXELS, MAX_SECONDS, MAX_VIDEO_PIXELS = 50_000_000, 3600, 500_000_000
# A processor that fixes the short side would stretch a thinner one to gigabytes.
MAX_ASPECT = 200
IMAGE_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
# FFmpeg also has formats that are lists of other files and URLs.
CONTAINERS = {"format_whitelist": "aac,aiff,avi,flac,matroska,mov,mp3,ogg,wav,webm"}
FORMATS = {"audio": "WAV, FLAC, MP3, Ogg, MP4 or WebM", "video": "MP4, WebM or AVI"}
# These are bare runs of frames, so joined files have tags between them and some have padding.
RAW_STREAMS = ("aac", "mp3")
BASE64 = re.compile(rb"(?:data:[\w/.+;=-]{0,200};base64,)?([A-Za-z0-9+/\r\n]++={0,2})\s*")

Image.MAX_IMAGE_PIXELS = None  # Ours is lower, and has a better message.


def _opened(raw: bytes) -> io.BytesIO:
    """JSON cannot carry bytes, so base64 and data URLs are taken too. No real file is either."""
    text = BASE64.fullmatch(raw)
    try:
        return io.BytesIO(base64.b64decode(text[1]) if text else raw)
    except ValueError:
        return io.BytesIO(raw)


def _unreadable(kind: str, formats: str) -> BadRequest:
    advice = "Send the file's own bytes or their base64: a URL or a path is never opened."
    return BadRequest(f"the {kind} is not {formats}. {advice}")


def image_header(raw: bytes) -> Any:
    """The image before it is decoded, which has its size."""
    try:
        image = Image.open(_opened(raw), formats=IMAGE_FORMATS)
    except UnidentifiedImageError:
        raise _unreadable("image", f"any of {', '.join(IMAGE_FORMATS)}") from None
    except (OSError, ValueError, SyntaxError) as error:
        raise BadRequest(f"the image is broken: {error}.") from None
    size = f"the image is {image.width} by {image.height} pixels"
    if image.width * image.height > MAX_PIXELS:
        raise BadRequest(f"{size}, over the limit of {MAX_PIXELS:,}. Shrink it.")
    if max(image.size) > MAX_ASPECT * min(image.size):
        raise BadRequest(f"{size}, over {MAX_ASPECT} times as long as it is wide. Crop it.")
    return image


def read_image(raw: bytes) -> Any:
    """Decode an image as a viewer would show it."""
    try:
        return as_seen(image_header(raw))
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise BadRequest(f"the image is broken: {error}.") from None


def _decoded(container: Any, kind: str) -> Iterator[Any]:
    """Yield the frames of the first stream of this kind."""
    import av

    for packet in container.demux(**{kind: 0}):
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            if container.format.name not in RAW_STREAMS:
                raise


@contextmanager
def _container(raw: bytes, kind: str) -> Iterator[Any]:
    """Open a file of audio or video, and refuse it for any fault that the block meets in it."""
    import av

    try:
        container = av.open(_opened(raw), "r", options=CONTAINERS)
    except (av.FFmpegError, EOFError, ValueError):
        raise _unreadable(kind, FORMATS[kind]) from None
    with container:
        if not getattr(container.streams, kind):
            raise BadRequest(f"the file has no {kind} in it.")
        if (container.duration or 0) / av.time_base > MAX_SECONDS:
            raise BadRequest(f"the {kind} is over the limit of {MAX_SECONDS} s. Split it.")
        try:
            yield container
        except (av.FFmpegError, ValueError) as error:
            reason = getattr(error, "strerror", error)
            raise BadRequest(f"the {kind} is broken: {reason}.") from None


def _resampled(frames: Iterator[Any], rate: int) -> Iterator[Any]:
    """Yield the frames as floats at this rate. One resampler takes only one form of sound."""
    import av

    def form(frame: Any) -> tuple[int, str, str]:
        return frame.sample_rate, frame.layout.name, frame.format.name

    for _, alike in itertools.groupby(frames, form):
        resampler = av.AudioResampler("fltp", rate=rate)
        for frame in itertools.chain(alike, [None]):  # None gets what it has held back.
            yield from resampler.resample(frame)


def require_short_sound(seconds: float) -> None:
    if seconds > MAX_SECONDS:
        cause = f"the audio is over the limit of {MAX_SECONDS} s in one request."
        raise BadRequest(f"{cause} Split it.")


def sound_seconds(raw: bytes) -> float:
    """Measure sound without decoding it. Its header may be wrong, so this adds up its packets."""
    seconds = 0.0
    with _container(raw, "audio") as container:
        tick = float(container.streams.audio[0].time_base or 0)
        for packet in container.demux(audio=0):
            seconds += (packet.duration or 0) * tick
            require_short_sound(seconds)
    return seconds


def read_sound(raw: bytes, rate: int) -> NDArray[np.float32]:
    """Decode sound to one channel at this rate."""
    samples = array.array("f")  # It grows in place, where joining pieces would take a second copy.
    with _container(raw, "audio") as container:
        for frame in _resampled(_decoded(container, "audio"), rate):
            samples.frombytes(frame.to_ndarray().mean(0, np.float32).tobytes())
            require_short_sound(len(samples) / rate)
    if not samples:
        raise BadRequest("the audio is empty.")
    sound = np.frombuffer(samples, np.float32)
    return np.asarray(np.nan_to_num(sound, copy=False, posinf=1, neginf=-1))


def read_video(raw: bytes) -> NDArray[np.uint8]:
    pictures, pixels = [], 0
    with _container(raw, "video") as container:
        for frame in _decoded(container, "video"):
            if (pixels := pixels + frame.width * frame.height) > MAX_VIDEO_PIXELS:
                cause = f"the video's frames have over {MAX_VIDEO_PIXELS:,} pixels."
                raise BadRequest(f"{cause} Shorten or shrink it.")
            pictures.append(frame.to_ndarray(format="rgb24"))
        return np.stack(pictures)


def as_wav(samples: NDArray[Any], rate: int) -> bytes:
    channels = np.atleast_2d(np.squeeze(samples))
    with wave.open(packed := io.BytesIO(), "wb") as file:
        file.setparams((len(channels), 2, rate, 0, "NONE", ""))
        file.writeframes((channels.T.clip(-1, 1) * 32767).astype("<i2").tobytes())
    return packed.getvalue()


def as_json(value: Any) -> Any:
    """For what a pipeline gives and json does not know: arrays, numbers and images."""
    if isinstance(value, Image.Image):
        value.save(packed := io.BytesIO(), "PNG")
        value = packed.getvalue()
    return base64.b64encode(value).decode() if isinstance(value, bytes) else value.tolist()
