"""Writes a random secret to each of the files given that has none yet."""

import secrets
import sys
from pathlib import Path

for path in map(Path, sys.argv[1:]):
    if not path.exists() or not path.stat().st_size:
        path.write_text(secrets.token_urlsafe(24))
    # Its readers run as different users. Which containers mount the volume is what guards it.
    path.chmod(0o444)
