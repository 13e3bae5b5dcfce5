# What the commands import, beside what a check needs.
pinnedWheels: with pinnedWheels; [
  aiohttp
  backports-zstd
  click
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
  pynacl
  python-multipart
  starlette
  uvicorn
  uvloop
  yarl
  # Of Amazon's services we need S3 and those that sign in: signin, sso, sso-oidc and sts.
  (botocore.override {
    exclude = [
      "botocore/data/[!s]*/"
      "botocore/data/s[!3ist]*/"
    ];
  })
  # The rest of what these require is for downloaders and markup that we don't use.
  (huggingface-hub.override {
    requires = [
      filelock
      httpx2
      packaging
      pyyaml
      tqdm
      typing-extensions
    ];
  })
  (rich.override { requires = [ ]; })
  (tokenizers.override { requires = [ ]; })
]
