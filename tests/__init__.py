"""Isolates the tests and their subprocesses from the user's Hub settings, token and cache.

huggingface_hub reads them on import, and this module runs before any other of the package.
"""

import atexit
import os
import shutil
import tempfile

for name in [name for name in os.environ if name.startswith(("HF_", "HUGGINGFACE_", "HUGGING_FACE_"))]:
    del os.environ[name]
os.environ.update(HF_HOME=tempfile.mkdtemp(prefix="hf-home-"), HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
atexit.register(shutil.rmtree, os.environ["HF_HOME"], ignore_errors=True)
