"""Filling the requests of many clients together, on one thread."""

from collections import defaultdict
from concurrent.futures import Future
from queue import SimpleQueue
from threading import Thread
from typing import Any, NamedTuple

from ..data.syntax import parse
from ..infilling.drafts import Result
from ..infilling.options import FillOptions, check
from ..infilling.pipeline import TextInfillingPipeline

# A client's regular expression could keep `re` busy for ever, and the size of a batch is the server's business.
_NOT_FOR_CLIENTS = {"blank_pattern", "batch_size"}
_MOST_AT_ONCE = 64
_SEARCHES_IN_STAGES, _WORK_OF_A_PATTERN = 8, 100


class _Waiting(NamedTuple):
    row: dict[str, Any]
    options: dict[str, Any]
    explain: bool
    future: Future[list[Result]]


class Batcher:
    """Whatever arrives while a batch is being filled makes up the next. `max_work` bounds how long one can hold it."""

    def __init__(self, fill: TextInfillingPipeline, max_work: int) -> None:
        self.fill, self.max_work = fill, max_work
        self._queue: SimpleQueue[_Waiting] = SimpleQueue()
        Thread(target=self._run, daemon=True).start()

    def submit(self, row: dict[str, Any], options: dict[str, Any], explain: bool = False) -> Future[list[Result]]:
        """A bad request raises the pipeline's own error here, and so never joins a batch."""
        if refused := sorted(options.keys() & _NOT_FOR_CLIENTS):
            raise ValueError(f"{refused[0]} cannot be set in a request. Give it to the server when you start it.")
        check(options)  # before any of its names is used as a keyword
        self._check_work(row, self.fill.options(options))
        self.fill.check(row, **options)
        waiting = _Waiting(row, options, explain, Future())
        self._queue.put(waiting)
        return waiting.future

    def _check_work(self, row: dict[str, Any], options: FillOptions) -> None:
        blanks = parse(row, options.marker).blanks
        listed = row.get("blanks")
        own = [given for given in listed if isinstance(given, dict)] if isinstance(listed, list) else []
        phrases = [given["candidates"] for given in own if isinstance(given.get("candidates"), list)]
        samples = options.num_return_sequences * options.num_candidates
        ways = max(options.num_beams, samples, *map(len, [options.candidates or (), *phrases]))
        if options.force_words or any(given.get("force_words") for given in own) or any(blank.name for blank in blanks):
            ways *= _SEARCHES_IN_STAGES
        words = sum(blank.tokens or max(blank.min_words, options.max_new_tokens or 1) for blank in blanks)
        work = ways * words + _WORK_OF_A_PATTERN * len({str(given["pattern"]) for given in own if given.get("pattern")})
        if work > self.max_work:
            raise ValueError(
                f"This request's words to fill, times its beams, samples or candidates, come to {work:,}. This "
                f"server's limit is {self.max_work:,}. Ask for less, or start it with a higher --max_work."
            )

    def _run(self) -> None:
        while True:
            waiting = [self._queue.get()]
            waiting += [self._queue.get() for _ in range(min(self._queue.qsize(), _MOST_AT_ONCE - 1))]
            alike = defaultdict(list)
            for request in waiting:
                if request.future.set_running_or_notify_cancel():
                    alike[repr(sorted(request.options.items()))].append(request)
            for batch in alike.values():
                self._answer(batch)

    def _answer(self, batch: list[_Waiting]) -> None:
        """If a batch fails, each request is tried alone, so that only the one at fault gets the error."""
        try:
            found = self.fill([request.row for request in batch], **batch[0].options)
            found = [self._explained(request, results) for request, results in zip(batch, found)]
        except Exception as error:
            if len(batch) == 1:
                batch[0].future.set_exception(error)
            else:
                for request in batch:
                    self._answer([request])
            return
        for request, results in zip(batch, found):
            request.future.set_result(results)

    def _explained(self, request: _Waiting, results: list[Result]) -> list[Result]:
        """Only the best, since each costs about as much as its search."""
        if not request.explain:
            return results
        return [results[0] | {"tokens": self.fill.explain(results[0], request.options.get("label"))}, *results[1:]]
