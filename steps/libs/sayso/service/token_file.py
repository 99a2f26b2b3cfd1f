"""Generation and storage of the service's default token."""

import logging
import secrets

from sayso.bundle.store import Store
from sayso.core.errors import translate_os_errors
from sayso.core.paths import path_exists
from sayso.io.private_files import write_private_file
from sayso.service.options import TOKEN_PATTERN

TOKEN_FILE = "service.token"
log = logging.getLogger("sayso")


def load_or_generate_token(store: Store) -> str:
    """Return the token saved in `store`. Generate one if the file is missing, invalid or not private."""
    path = store.ensure_users_directory() / TOKEN_FILE
    with translate_os_errors(path), store.hold_write_lock():  # services that start concurrently get the same token
        if path_exists(path):
            token = path.read_text(encoding="utf-8-sig", errors="replace").strip()
            if TOKEN_PATTERN.fullmatch(token) and not path.stat().st_mode & 0o077:
                return token
            log.warning("Warning: %s was invalid or accessible to other accounts. It now has a new token.", path)
        token = secrets.token_hex(24)
        write_private_file(path, f"{token}\n".encode())
        return token
