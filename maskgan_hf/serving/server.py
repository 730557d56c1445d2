"""Starting the server."""

import ipaddress
import os

import gradio as gr
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.routing import Route

from ..infilling.pipeline import TextInfillingPipeline
from .api import Guard, fill_endpoint
from .batcher import Batcher
from .page import CSS, build_page

LOOPBACK, PORT, MAX_WORK = "127.0.0.1", 7860, 2_000


def serve(
    fill: TextInfillingPipeline,
    *,
    host: str | None = None,
    port: int = PORT,
    max_work: int = MAX_WORK,
    block: bool = True,
) -> gr.Blocks:
    """Serve the page and `POST /fill`. Without `block` it returns at once, and `.close()` on the result stops it.

    `host` is 127.0.0.1 by default. In a Hugging Face Space, which is reached from outside, it is every address.
    """
    host = host or ("0.0.0.0" if os.environ.get("SPACE_ID") else LOOPBACK)
    batcher = Batcher(fill, max_work)
    middleware = [Middleware(Guard)]
    if _is_loopback(host):  # or any site could reach it, by pointing a name of its own at this machine
        middleware.append(Middleware(TrustedHostMiddleware, allowed_hosts=[host, f"[{host}]", LOOPBACK, "localhost"]))
    page = build_page(batcher)
    page.launch(
        server_name=host,
        server_port=port,
        share=False,
        ssr_mode=False,
        mcp_server=False,
        enable_monitoring=False,
        pwa=False,
        footer_links=[],
        quiet=True,
        prevent_thread_lock=True,
        theme=gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["ui-monospace", "monospace"]),
        css=CSS,
        app_kwargs={"middleware": middleware, "routes": [Route("/fill", fill_endpoint(batcher), methods=["POST"])]},
    )
    print(f"The page is at {page.local_url}, and the API at POST {page.local_url}fill. Ctrl-C stops it.", flush=True)
    if block:
        page.block_thread()
    return page


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
