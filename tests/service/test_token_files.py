"""A token file saved by a Windows editor gives the same token as a plain one."""

from argparse import Namespace

from sayso import Store
from sayso.service.options import ServiceOptions
from sayso.service.token_file import TOKEN_FILE, load_or_generate_token

TOKEN = "0123456789abcdef0123"


def test_token_file_may_have_bom_and_crlf(tmp_path):
    store = Store(tmp_path / "store")
    path = store.ensure_users_directory() / TOKEN_FILE
    path.write_bytes(f"\ufeff{TOKEN}\r\n".encode())
    path.chmod(0o600)
    assert ServiceOptions.from_args(Namespace(bundle="bundle", store="store", token_file=path)).token == TOKEN
    assert load_or_generate_token(store) == TOKEN
