"""One overlay with its facts and its chat, and all that the page can do to them."""

import hashlib
import logging
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from engraft.api.overlays import overlay_facts
from engraft.errors import EngraftError, InputError
from engraft.facts.changes import superseding
from engraft.facts.fact import counted
from engraft.llama.info import ModelInfo
from engraft.server.ui.activity import Activity, Kind
from engraft.server.ui.editing import Facts, describe, find, following, with_file, with_form, without
from engraft.server.ui.replies import REPLYING, Replier, version_of
from engraft.server.ui.state import Dropped, Notice, State, Turn, forgetting, load_state, save_state, state_file
from engraft.server.ui.worker import CancelledError, facts_from, run_job

_BUSY = {"read": "A file is being read", "write": "The facts are being written", "reply": "The model is replying"}
_NOT_READ = "It was not read to its end. Add it again."
_MAX_WARNINGS = 100


class Workspace:
    """Every change is on disk before it shows. One activity runs at a time, in a thread, while facts can be edited.

    `options` are the arguments of every job, and files wait their turn in the folder `waiting`. The chat also answers
    from the `store`, if there is one. Methods raise InputError for what cannot be done.
    """

    def __init__(
        self, overlay: Path, model: ModelInfo, store: Path | None, options: Mapping[str, Any], waiting: Path
    ) -> None:
        self.overlay, self._model, self._store, self._options = overlay, model, store, options
        state = load_state(state_file(overlay))
        files = (replace(file, status="warning", text=_NOT_READ) if file.is_pending else file for file in state.files)
        self.state: State = replace(state, files=tuple(files))
        self.activity: Activity | None = None
        self.before: Facts | None = None  # the list that `undo` brings back
        self._replier, self._lock = Replier(overlay, model, store, options["threads"]), threading.RLock()
        self._folder, self._waiting = waiting, deque[Path]()  # one for each of the files that are "waiting"
        self._thread: threading.Thread | None = None
        self._seen: object = "never"
        self.refresh()

    def close(self) -> None:
        with self._lock:
            self._waiting.clear()
            self.cancel()
        if self._thread:
            self._thread.join()
        self._replier.unload()

    def refresh(self) -> None:
        """Follow the overlay's file, which other commands may change. If it is gone, the list stays."""
        with self._lock:
            version = version_of(self.overlay)
            if version == self._seen or (self.activity and self.activity.kind == "write"):
                return
            self._seen, state = version, self.state
            if (written := tuple(overlay_facts(self.overlay)) if version else ()) != state.written:
                facts = following(state.facts, state.written, written) if version else state.facts
                weak = {fact.id: state.weak[fact.id] for fact in {*written} & {*state.written} if fact.id in state.weak}
                self._change(facts=facts, written=written, weak=weak)

    def watch(self) -> None:
        """Refresh, and show a fault as a notice."""
        try:
            self.refresh()
        except (EngraftError, OSError) as error:
            self._tell(Notice(str(error), "error"))

    def save_fact(self, form: Mapping[str, Any], id: str | None) -> None:
        with self._lock:
            self.refresh()
            first = {fact.id: fact for fact in self.state.facts}
            facts = with_form(self.state.facts, form, id)
            changed = {fact.id: first.get(fact.id, fact) for fact in facts if first.get(fact.id) != fact}
            self._change(facts=facts, corrected=changed | self.state.corrected, notice=None)

    def remove_fact(self, id: str) -> None:
        with self._lock:
            facts = without(before := self.state.facts, find(before, id))
            kept = {fact.id for fact in facts}
            gone = " and ".join(describe(fact) for fact in before if fact.id not in kept)
            self._change(facts=facts, notice=Notice(f"Removed {gone}."))
            self.before = before

    def restore_fact(self, id: str) -> None:
        """Bring back a removed fact that the overlay still holds."""
        with self._lock:
            facts, fact = self.state.facts, find(self.state.written, id)
            if not fact.is_passage and (conflicts := superseding(facts, [fact])[1]):
                raise InputError(f"The list now has {describe(conflicts[0])}. Remove that one first.")
            self._change(facts=(*(kept for kept in facts if kept.id != id), fact), notice=None)

    def undo(self) -> None:
        with self._lock:
            if self.before is None:
                raise InputError("There is nothing to undo.")
            self._change(facts=self.before, notice=Notice("The last change to the list is undone."))

    def dismiss(self) -> None:
        with self._lock:
            self._change(notice=None, files=tuple(file for file in self.state.files if file.is_pending))

    def clear_chat(self) -> None:
        with self._lock:
            self._require_idle()
            self._change(turns=())

    def cancel(self) -> None:
        if activity := self.activity:
            activity.stop.set()

    def add_file(self, name: str, content: bytes) -> None:
        """Add the facts of a file to the list, once all that was begun before it has ended."""
        try:
            (path := Path(tempfile.mkdtemp(dir=self._folder)) / name).write_bytes(content)
        except OSError as error:
            raise InputError(f"Cannot keep {name} until it is read ({error.strerror}).") from error
        with self._lock:
            self._change(files=(*self.state.files, Dropped(name)))
            self._waiting.append(path)
            self._read_next()

    def write(self) -> None:
        """Start to bring the overlay in line with the list as it is now."""

        def work(activity: Activity) -> None:
            result = self._run("write", activity, facts=begun.facts, written=begun.written)
            with self._lock:
                written = tuple(overlay_facts(self.overlay))
                untouched = {fact.id for fact in written} - set(result["trained"])
                weak = {id: cause for id, cause in self.state.weak.items() if id in untouched} | result["weak"]
                text = f"{self.overlay.name} now holds {counted(written)}"
                text += f", of which {len(weak):,} did not take." if weak else "."
                notice = Notice(text, "warning" if weak else "done", _warnings(activity))
                facts = following(self.state.facts, begun.facts, written)
                self._change(facts=facts, written=written, weak=weak, notice=notice)

        with self._lock:
            self.refresh()
            if not (begun := self.state).facts and not begun.written:
                raise InputError("There is no fact to write. Add a file or a fact first.")
            self._require_idle()
            # Saved at once, so that it is there even if the command is killed.
            stopped = Notice("The write was stopped. Start it again to finish it.", "warning")
            self._change(notice=stopped, files=tuple(file for file in begun.files if file.status != "done"))
            self._start("write", "Preparing", work)

    def ask(self, question: str) -> None:
        """Start the replies to a question."""

        def work(activity: Activity) -> None:
            turn = Turn(question)
            try:
                for turn in self._replier.replies(earlier, Turn(question), self.state.facts, activity):
                    with self._lock:
                        self.state = replace(self.state, turns=(*earlier, turn))
            except EngraftError as error:
                turn = replace(turn, error=str(error))
            finally:
                self._change(turns=self._replier.without_erased((*earlier, turn)))
            if activity.warnings:
                self._tell(Notice(activity.warnings[0], "warning", _warnings(activity)[1:]))

        with self._lock:
            self._require_idle()
            if not (self._store or self.overlay.exists()):
                raise InputError("There is no overlay to ask yet. Write the facts first.")
            earlier = self.state.turns
            self._change(turns=(*earlier, Turn(question)))
            self._start("reply", REPLYING, work)

    def view(self) -> dict[str, Any]:
        """Return the small part of what the page shows, which is all but the facts, the files and the turns."""
        with self._lock:
            activity, notice = self.activity, self.state.notice
        return {
            "model": self._model.path.name,
            "overlay": self.overlay.name,
            "store": self._store and self._store.name,
            "draft_key": hashlib.sha256(bytes(self.overlay.resolve())).hexdigest(),  # for the editor's unsaved text
            "is_written": bool(self._seen),
            "can_undo": self.before is not None,
            "activity": activity and activity.view(),
            "notice": None if notice is None or (activity and activity.kind == "write") else asdict(notice),
        }

    def _read_next(self) -> None:
        """Start to read the first file that waits, unless something else is running."""
        if self.activity or not self._waiting:
            return
        path = self._waiting.popleft()

        def work(activity: Activity) -> None:
            def short(text: str) -> str:
                return text.replace(f"{path.parent}/", "")

            try:
                records = self._run("read", activity, path=str(path))
                found = facts_from([record | {"source": short(record["source"] or path.name)} for record in records])
                with self._lock:
                    facts, warnings = with_file(before := self.state.facts, found, self.state.corrected)
                    activity.warnings[:] = [*map(short, activity.warnings), *warnings]
                    read = Dropped(path.name, "warning" if activity.warnings else "done", f"Found {counted(found)}.")
                    self._change(facts=facts, files=self._files("reading", replace(read, warnings=_warnings(activity))))
                    self.before = before
            except (EngraftError, CancelledError) as error:
                failed = Dropped(
                    path.name, "error", short(str(error)) or _NOT_READ, (*map(short, _warnings(activity)),)
                )
                with self._lock:
                    self.state = replace(self.state, files=self._files("reading", failed))  # even if the disk is full
                    self._change()
            finally:
                path.unlink()

        self.state = replace(self.state, files=self._files("waiting", Dropped(path.name, "reading")))
        self._start("read", f"Reading {path.name}", work)

    def _files(self, status: str, new: Dropped) -> tuple[Dropped, ...]:
        """Return the files, with a new entry for the first of this status."""
        first = next(file for file in self.state.files if file.status == status)
        return tuple(new if file is first else file for file in self.state.files)

    def _run(self, job: str, activity: Activity, **arguments: Any) -> Any:
        self._replier.unload()  # the job needs the memory
        return run_job(job, {**arguments, **self._options, "overlay": str(self.overlay)}, activity, activity.stop)

    def _start(self, kind: Kind, task: str, work: Callable[[Activity], None]) -> None:
        def run() -> None:
            try:
                work(activity)
            except CancelledError:
                pass
            except (EngraftError, OSError) as error:
                self._tell(Notice(str(error), "error", _warnings(activity)))
            except Exception as error:
                logging.getLogger(__name__).exception("%s failed", task)
                self._tell(Notice(f"{task} failed ({error!r}). The terminal says more.", "error"))
            finally:
                with self._lock:
                    self.activity = None
                    self.watch()
                    self._read_next()

        self.activity = activity = Activity(kind, task)
        self._thread = threading.Thread(target=run)
        self._thread.start()

    def _tell(self, notice: Notice) -> None:
        """Show a notice, even if the disk is full."""
        with self._lock:
            try:
                self._change(notice=notice)
            except InputError:
                self.state = replace(self.state, notice=notice)

    def _require_idle(self) -> None:
        if self.activity:
            raise InputError(f"{_BUSY[self.activity.kind]}. Wait for that, or stop it.")

    def _change(self, **changes: Any) -> None:
        with self._lock:
            state = replace(self.state, **changes)
            save_state(state := forgetting(state) if "written" in changes else state, state_file(self.overlay))
            self.state = state
            if changes.keys() & {"facts", "notice"}:
                self.before = None


def _warnings(activity: Activity) -> tuple[str, ...]:
    warnings, more = activity.warnings[:_MAX_WARNINGS], len(activity.warnings) - _MAX_WARNINGS
    return (*warnings, *[f"And {more:,} more."] * (more > 0))
