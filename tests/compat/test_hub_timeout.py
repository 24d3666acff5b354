import os
import subprocess
import sys

SCRIPT = """
import selectors, socket, mmwin
from huggingface_hub import constants
selector, (ready, _) = selectors.DefaultSelector(), socket.socketpair()
selector.register(ready, selectors.EVENT_WRITE)
assert selector.select(constants.HF_HUB_ETAG_TIMEOUT)
assert constants.HF_HUB_DOWNLOAD_TIMEOUT == 30
"""


def test_hub_timeout_patch_clamps_only_overflowing_timeouts():
    timeouts = dict(HF_HUB_ETAG_TIMEOUT=str(10**9), HF_HUB_DOWNLOAD_TIMEOUT="30")
    subprocess.run([sys.executable, "-c", SCRIPT], env=os.environ | timeouts, check=True)
