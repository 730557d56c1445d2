"""The page: a text with blanks goes in, and its fills come out with their alternatives. All text is escaped."""

import asyncio
from html import escape
from typing import Any

import gradio as gr

from ..infilling.drafts import Result
from .api import message_of
from .batcher import Batcher

_EXAMPLES = {  # a text, its pattern and its forced word
    "An email": ("Could we move our meeting to <blank>? I have a conflict on Tuesday morning.", "", ""),
    "A story": ("Mia left her umbrella at home. <blank> She arrived at work soaked.", "", ""),
    "A time": ("The last train leaves at <blank>.", r"\d\d:\d\d", ""),
    "A given word": ("It rained, so she <blank>.", "", "umbrella"),
    "A name": ("I adopted a <blank:pet> yesterday. The <blank:pet> barks all night.", "", ""),
    "Code": ("def add(a, b):\n    return <blank>\n", "", ""),
}
_HELP = (
    "Write `<blank>` for a fill of any length, `<blank:3>` for three words, `<blank:2-6>` for a range, and "
    "`<blank:name>` for the same fill in several places."
)
CSS = """
.filled { white-space: pre-wrap; overflow-wrap: anywhere; font-size: 1.15em; line-height: 1.7 }
.filled mark { background: #ffe08a; color: #1c1c1c; border-radius: 4px; padding: 1px 3px }
.others .filled { font-size: 1em }
.token { display: inline-block; margin: 0 4px 4px 0; padding: 3px 8px; border-radius: 6px; text-align: center }
.token small { display: block }
.refusal { border-left: 4px solid #c0392b; padding-left: 10px; overflow-wrap: anywhere }
"""


def build_page(batcher: Batcher) -> gr.Blocks:
    async def answer(text: str, count: float, pattern: str, word: str, multiline: bool, sample: bool) -> str:
        options: dict[str, Any] = {"num_return_sequences": int(count)}
        given = {"pattern": pattern, "force_words": [word] if word.strip() else None}
        options |= {
            name: value for name, value in (given | {"multiline": multiline, "do_sample": sample}).items() if value
        }
        try:
            future = await asyncio.to_thread(batcher.submit, {"text": text}, options, True)
            return _results(await asyncio.wrap_future(future))
        except ValueError as error:
            return f'<p class="refusal" role="alert">{_text(message_of(error))}</p>'

    with gr.Blocks(title="Fill in the blanks", analytics_enabled=False) as page:
        gr.Markdown(f"# Fill in the blanks\n{_HELP}")
        text = gr.Textbox(next(iter(_EXAMPLES.values()))[0], label="Text", lines=3)
        with gr.Row():
            examples = [gr.Button(title, size="sm", min_width=80) for title in _EXAMPLES]
        with gr.Row():
            pattern = gr.Textbox(label="Pattern", placeholder="A regular expression")
            word = gr.Textbox(label="Must hold", placeholder="A word or a phrase")
            count = gr.Slider(1, 8, value=3, step=1, label="Results")
            with gr.Column(min_width=120):
                multiline, sample = gr.Checkbox(label="Several lines"), gr.Checkbox(label="Sample")
        button, output = gr.Button("Fill", variant="primary"), gr.HTML(elem_id="results")

        # The batcher is the queue, so Gradio lets every request through to it.
        call = {"inputs": [text, count, pattern, word, multiline, sample], "outputs": output, "concurrency_limit": None}
        button.click(answer, **call)
        for example, values in zip(examples, _EXAMPLES.values()):
            example.click(lambda values=values: values, outputs=[text, pattern, word]).then(answer, **call)
    return page


def _results(results: list[Result]) -> str:
    best, *others = results
    html = _marked(best)
    if others:
        items = "".join(f"<li>{_marked(own)}</li>" for own in others)
        html += f'<h3>Alternatives</h3><ol class="others" start="2">{items}</ol>'
    return html + _tokens([token for token in best["tokens"] if token["token"].strip()])


def _marked(result: Result) -> str:
    text, parts, end = result["sequence"], [], 0
    for fill in result["fills"]:
        parts.append(f"{_text(text[end : fill['start']])}<mark>{_text(fill['text'])}</mark>")
        end = fill["end"]
    return f'<p class="filled">{"".join(parts)}{_text(text[end:])}</p>'


def _tokens(tokens: list[dict[str, Any]]) -> str:
    """From red to green by the discriminator's verdict or, with none, by the generator's probability."""
    has_verdict = any(token["discriminator"] is not None for token in tokens)
    figure = "discriminator" if has_verdict else "probability"
    title = (
        "The discriminator's chance that the fill is real, up to each token"
        if has_verdict
        else "Each token's probability"
    )
    chips = [
        f'<span class="token" style="background: hsl({120 * token[figure]:.0f} 70% 50% / 0.3)">'
        f"{_text(token['token'])}<small>{token[figure]:.0%}</small></span>"
        for token in tokens
    ]
    return f"<h3>{title}</h3>{''.join(chips)}"


def _text(text: str) -> str:
    """Gradio's HTML component also reads `${...}` and `{{...}}`, as templates."""
    escaped = escape(text).replace("{", "&#123;").replace("`", "&#96;")
    return escaped.encode(errors="replace").decode()
