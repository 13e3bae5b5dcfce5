import os
import shutil

import pytest

from support.bundles import Maker


@pytest.fixture(scope="session")
def media(triton_env, tmp_path_factory):
    assert os.geteuid() == 0, "booting a machine needs root"
    maker = Maker(triton_env, tmp_path_factory.mktemp("media"))
    maker.create("app.run", "minilm", maker.scale("models", 0), "--installer")
    maker.create("update.bundle", "minilm", maker.scale("next", 100), "--since=app.run")
    maker.run("image", "app.run", "triton.oci", "--trust=release.public", "--tag=0.1.0")
    (maker.root / "app.toml").write_text('[models.scale]\nsource = "models/scale"\ncount = 2\n')
    maker.create("file.run", "app.toml", "--installer")
    maker.run("image", "file.run", "file.oci", "--trust=release.public", "--tag=0.1.0")
    maker.root.chmod(0o755)
    yield maker.root
    shutil.rmtree(maker.root)
