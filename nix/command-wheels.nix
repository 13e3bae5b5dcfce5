# What the commands import, beside what a check needs.
pinnedWheels:
with pinnedWheels; [
  aiohttp
  click
  botocore
  grpcio
  httptools
  jinja2
  nvidia-ml-py
  packaging
  pip
  prometheus-client
  psutil
  pydantic
  pyelftools
  python-multipart
  starlette
  uvicorn
  uvloop
  yarl
  # The rest of what these require is for downloaders and markup that we don't use.
  (huggingface-hub.override { requires = [ filelock httpx2 packaging pyyaml tqdm typing-extensions ]; })
  (rich.override { requires = [ ]; })
  (tokenizers.override { requires = [ ]; })
]
