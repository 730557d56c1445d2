"""A page and an HTTP API around one pipeline. It needs the `serve` extra."""

try:
    import gradio  # noqa: F401
except ImportError as error:
    raise ImportError('Serving needs Gradio. Install it with `pip install "maskgan_hf[serve]"`.') from error

from .server import serve

__all__ = ["serve"]
