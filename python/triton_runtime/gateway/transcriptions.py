"""Speech to text, as OpenAI's API has it."""

from collections.abc import Iterator, Sequence

from starlette.datastructures import UploadFile
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from triton_runtime.base.tasks import SPEECH
from triton_runtime.base.text import Json
from triton_runtime.gateway.catalog import Catalog
from triton_runtime.gateway.failures import refuse
from triton_runtime.gateway.hub_models import json_response, results
from triton_runtime.gateway.requests import Transcription, validated

LISTED = "timestamp_granularities[]"


async def _upload(request: Request) -> tuple[bytes, Transcription]:
    async with request.form(max_files=1, max_fields=32) as form:
        if not isinstance(file := form.get("file"), UploadFile):
            raise refuse("file", "it is missing. Upload it in a form, as curl -F file=@NAME does.")
        fields: Json = {name: form[name] for name in form if name not in ("file", LISTED)}
        fields |= {LISTED.removesuffix("[]"): form.getlist(LISTED)}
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


def _verbose(result: Json, body: Transcription) -> Json:
    spans, heard = _spans(result), (one.get("language") for one in result.get("chunks", ()))
    language = next(filter(None, heard), body.language or "")
    fields = {"language": language, "duration": result["duration"]}
    if "word" not in body.timestamp_granularities:
        return fields | {"segments": [{"id": index, **span} for index, span in enumerate(spans)]}
    return fields | {"words": [{"word": span.pop("text").strip(), **span} for span in spans]}


async def transcribe(catalog: Catalog, request: Request) -> Response:
    sound, body = await _upload(request)
    (model := await catalog.find(body.model)).require(SPEECH)
    form, translates = body.response_format, "/translations" in request.scope["path"]
    options: Json = {"language": body.language or None, "prompt": body.prompt or None}
    options |= {"task": "translate"} if translates else {}
    options |= {"temperature": body.temperature, "do_sample": True} if body.temperature else {}
    if form not in ("json", "text"):
        options["return_timestamps"] = "word" if "word" in body.timestamp_granularities else True
        options["return_language"] = form == "verbose_json" or None
    (result,) = await results(catalog, model, {"audio": [sound]}, options)
    text = result["text"].strip()
    if form == "text":
        return PlainTextResponse(f"{text}\n")
    if form in ("srt", "vtt"):
        blocks = _subtitles(_spans(result), form == "vtt")
        return PlainTextResponse("".join(f"{block}\n\n" for block in blocks))
    usage = {"type": "duration", "seconds": result["duration"]}
    more = _verbose(result, body) if form == "verbose_json" else {}
    return json_response({"text": text, "usage": usage, **more})
