"""Programs that measure mmwin against upstream and reference implementations."""

import mmwin  # noqa: F401  (the baselines also need its compatibility patches)
