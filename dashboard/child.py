"""The process that runs Streamlit's server. It exits with its parent, even if the parent is killed."""

import gc
import json
import os
import sys
import threading
from urllib.parse import urlsplit


def _exit_with_parent() -> None:
    os.read(0, 1)  # the parent holds this pipe and never writes, so the read returns only once it is gone
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    gc.set_threshold(50_000)  # a long trace creates many objects, and full collections are slow

    import streamlit as st
    from starlette.middleware import Middleware
    from streamlit.web.server.starlette import starlette_websocket

    from .gate import RequireSignIn, StripPublicPath
    from .launch import PUBLIC_URL_VARIABLE
    from .sign_in_routes import ROUTES

    public = urlsplit(os.environ[PUBLIC_URL_VARIABLE])
    origins = [f"{public.scheme}://{public.netloc}"] if public.netloc else []  # a proxy may rewrite Host

    # Only the dashboard's own pages may connect. Streamlit has no option for that: it lets in any port of localhost,
    # and for other origins asks a service on the internet for this machine's address.
    starlette_websocket.is_url_from_allowed_origins = lambda url: url in origins  # type: ignore[attr-defined]

    script, options = sys.argv[1:]
    sys.argv = [script]  # Streamlit puts this file's folder on sys.path
    middleware = [Middleware(StripPublicPath, public.path), Middleware(RequireSignIn)]
    st.App(script, routes=ROUTES, middleware=middleware).run(config=json.loads(options))
