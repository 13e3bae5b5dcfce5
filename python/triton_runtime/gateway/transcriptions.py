"""Speech to text, as OpenAI's API has it."""

from collections.abc import Collection, Iterator, Sequence
from typing import Annotated, Literal

from pydantic import Field
from starlette.datastructures import UploadFile
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from triton_runtime.base.tasks import SPEECH
from triton_runtime.base.text import Json
from triton_runtime.gateway.catalog import Catalog
from triton_runtime.gateway.failures import refuse
from triton_runtime.gateway.hub_models import json_response, results
from triton_runtime.gateway.requests import Unheeded, validated

GRANULARITIES = "timestamp_granularities"
# OpenAI's clients add the brackets, and people who write a form by hand often don't.
GRANULARITY_FIELDS = (GRANULARITIES, f"{GRANULARITIES}[]")


class Transcription(Unheeded):
    model: str
    language: str | None = None
    prompt: str | None = None
    response_format: Literal["json", "text", "verbose_json", "srt", "vtt"] = "json"
    temperature: Annotated[float, Field(ge=0, le=2)] = 0
    timestamp_granularities: list[Literal["segment", "word"]] = Field(default_factory=list)
    stream: Literal["false"] | None = None


async def _upload(request: Request) -> tuple[bytes, Transcription]:
    async with request.form(max_files=1, max_fields=32) as form:
        if not isinstance(file := form.get("file"), UploadFile):
            raise refuse("file", "it is missing. Upload it in a form, as curl -F file=@NAME does.")
        others = (name for name in form if name not in ("file", *GRANULARITY_FIELDS))
        fields: Json = {name: form[name] for name in others}
        fields[GRANULARITIES] = [one for name in GRANULARITY_FIELDS for one in form.getlist(name)]
        return await file.read(), validated(Transcription, fields)


def _spans(result: Json) -> list[Json]:
    """The last has no end if the sound stops in the middle of a word."""
    chunks = ((*chunk["timestamp"], chunk["text"]) for chunk in result.get("chunks", ()))
    return [
        {"start": start or 0, "end": result["duration"] if end is None else end, "text": text}
        for start, end, text in chunks
    ]


def _clock(seconds: float, mark: str) -> str:
    whole, thousandths = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{mark}{thousandths:03}"


def _subtitles(spans: Sequence[Json], is_vtt: bool) -> Iterator[str]:
    yield from ["WEBVTT"] * is_vtt
    for number, span in enumerate(spans, 1):
        times = " --> ".join(_clock(span[end], "." if is_vtt else ",") for end in ("start", "end"))
        words = " ".join(span["text"].split()).replace("-->", "->")
        yield f"{times}\n{words}" if is_vtt else f"{number}\n{times}\n{words}"


def _timings(result: Json, granularities: Collection[str]) -> Json:
    timings: Json = {}
    if "segment" in granularities:
        timings["segments"] = [{"id": i, **one} for i, one in enumerate(result["segments"])]
    if "word" in granularities:
        timings["words"] = [{"word": span.pop("text").strip(), **span} for span in _spans(result)]
    return timings


def _language_and_duration(result: Json, body: Transcription) -> Json:
    heard = (one.get("language") for one in result.get("chunks", ()))
    return {
        "language": next(filter(None, heard), body.language or ""),
        "duration": result["duration"],
    }


async def transcribe(catalog: Catalog, request: Request) -> Response:
    sound, body = await _upload(request)
    (model := await catalog.find(body.model)).require(SPEECH)
    form, translates = body.response_format, "/translations" in request.scope["path"]
    is_subtitles, granularities = form in ("srt", "vtt"), set(body.timestamp_granularities)
    if form == "text" and granularities:
        raise refuse(GRANULARITIES, "plain text has no times. Ask for verbose_json.")
    if not granularities and (is_subtitles or form == "verbose_json"):
        granularities = {"segment"}
    options: Json = {"language": body.language or None, "prompt": body.prompt or None}
    options |= {"task": "translate"} if translates else {}
    options |= {"temperature": body.temperature, "do_sample": True} if body.temperature else {}
    if is_subtitles:  # A cue is a word only if nothing else is asked for.
        options["return_timestamps"] = "word" if granularities == {"word"} else True
    elif granularities:
        options["return_timestamps"] = "word" if "word" in granularities else True
        options["return_segments"] = "segment" in granularities
        options["return_language"] = form == "verbose_json" or None
    (result,) = await results(catalog, model, {"audio": [sound]}, options)
    text = result["text"].strip()
    if form == "text":
        return PlainTextResponse(f"{text}\n")
    if is_subtitles:
        blocks = _subtitles(_spans(result), form == "vtt")
        return PlainTextResponse("".join(f"{block}\n\n" for block in blocks))
    usage = {"type": "duration", "seconds": result["duration"]}
    more = _language_and_duration(result, body) if form == "verbose_json" else {}
    return json_response({"text": text, "usage": usage, **more, **_timings(result, granularities)})
