"""One overlay with its facts and its chat, and all that the page can do to them."""

import logging
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from engraft.api.overlays import overlay_facts
from engraft.api.trace import trace_text
from engraft.errors import EngraftError, InputError
from engraft.facts.fact import Fact, find_phrase
from engraft.formats.saving import save_records
from engraft.server.ui.activity import Activity, Kind
from engraft.server.ui.editing import Facts, describe, following, record_of, with_file, with_form
from engraft.server.ui.replies import Replier
from engraft.server.ui.state import Notice, State, Touched, Turn, load_state, save_state, state_file
from engraft.server.ui.worker import CancelledError, run_job

_BUSY = {"read": "A file is being read", "write": "The facts are being written", "reply": "The model is replying"}
_MAX_REMARKS = 100


class Workspace:
    """Every change is on disk before it shows. One activity runs at a time, in a thread, while facts can be edited.

    `name` is the model as the user gave it, and `model` its file. The chat also answers from the `store`, if there is
    one. Methods raise InputError for what cannot be done.
    """

    def __init__(self, overlay: Path, name: str, model: Path, store: Path | None, threads: int | None) -> None:
        self.overlay, self.model, self._name, self._threads = overlay, model, name, threads
        self.state: State = load_state(state_file(overlay))
        self.activity: Activity | None = None
        self.before: Facts | None = None  # the list that `undo` brings back
        self._store, self._replier, self._lock = store, Replier(overlay, model, store, threads), threading.RLock()
        self._thread: threading.Thread | None = None
        self._seen: object = "never"
        self.refresh()

    def close(self) -> None:
        self.cancel()
        if self._thread:
            self._thread.join()
        self._replier.unload()

    def refresh(self) -> None:
        """Follow the overlay's file, which other commands may change. If it is gone, the list stays."""
        with self._lock:
            exists = self.overlay.exists()
            version = exists and (self.overlay.stat().st_mtime_ns, self.overlay.stat().st_size)
            if version == self._seen or (self.activity and self.activity.kind == "write"):
                return
            self._seen, state = version, self.state
            if (written := tuple(overlay_facts(self.overlay)) if exists else ()) != state.written:
                facts = following(state.facts, state.written, written) if exists else state.facts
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
            self._change(facts=with_form(self.state.facts, form, id), notice=None)

    def remove_fact(self, id: str) -> None:
        with self._lock:
            fact, facts = _find(self.state.facts, id), self.state.facts
            self._change(
                facts=tuple(kept for kept in facts if kept is not fact), notice=Notice(f"Removed {describe(fact)}.")
            )
            self.before = facts

    def restore_fact(self, id: str) -> None:
        """Bring back a removed fact that the overlay still holds."""
        with self._lock:
            fact = _find(self.state.written, id)
            facts, replaced = with_file(self.state.facts, [fact])
            if replaced:
                raise InputError(f"The list now has {describe(replaced[0])}. Remove that one first.")
            self._change(facts=facts, notice=None)

    def undo(self) -> None:
        with self._lock:
            if self.before is None:
                raise InputError("There is nothing to undo.")
            self._change(facts=self.before, notice=None)

    def dismiss(self) -> None:
        self._change(notice=None)

    def clear_chat(self) -> None:
        with self._lock:
            self._require_idle()
            self._change(turns=())

    def cancel(self) -> None:
        if activity := self.activity:
            activity.stop.set()

    def read(self, name: str, content: bytes) -> None:
        """Start to add the facts of a file to the list."""

        def work(activity: Activity) -> None:
            with tempfile.TemporaryDirectory() as folder:

                def short(text: str) -> str:
                    return text.replace(f"{folder}/", "")

                (path := Path(folder) / name).write_bytes(content)
                try:
                    records = self._run("read", activity, path=str(path))
                except EngraftError as error:
                    raise InputError(short(str(error))) from None
                finally:
                    activity.remarks[:] = map(short, activity.remarks)
                found = [record | {"source": short(record.get("source") or name)} for record in records]
            with self._lock:
                before = self.state.facts
                facts, replaced = with_file(before, TypeAdapter(list[Fact]).validate_python(found))
                activity.remarks += [f"This replaces {describe(fact)}." for fact in replaced]
                text = f"Found {_count(len(found))} in {name}. Check them, then write."
                self._change(facts=facts, notice=_notice(text, "warning" if activity.remarks else "done", activity))
                self.before = before

        self._start("read", f"Reading {name}", work, f"{name} was not read to its end. Add it again.")

    def write(self) -> None:
        """Start to bring the overlay in line with the list as it is now."""

        def work(activity: Activity) -> None:
            with tempfile.TemporaryDirectory() as folder:
                save_records(list(map(record_of, facts)), path := Path(folder) / "facts.jsonl")
                result = self._run("write", activity, facts=str(path) if facts else None, overlay=str(self.overlay))
            with self._lock:
                written = tuple(overlay_facts(self.overlay))
                untouched = {fact.id for fact in written} - set(result["trained"])
                weak = {id: cause for id, cause in self.state.weak.items() if id in untouched} | result["weak"]
                text = f"Trained {_count(len(result['trained']))}. {self.overlay.name} now holds {len(written):,}"
                text += f", of which {len(weak):,} did not take." if weak else "."
                notice = Notice(text, "warning" if weak else "done", tuple(activity.remarks))
                self._change(written=written, weak=weak, notice=notice)

        with self._lock:
            self.refresh()
            if not (facts := self.state.facts) and not self.state.written:
                raise InputError("There is no fact to write. Add a file or a fact first.")
            self._start("write", "Preparing", work, "The write was stopped. Start it again to finish it.")

    def ask(self, question: str) -> None:
        """Start the replies to a question."""

        def work(activity: Activity) -> None:
            turn = Turn(question)
            try:
                for turn in self._replier.replies(earlier, Turn(question)):
                    with self._lock:
                        self.state = replace(self.state, turns=(*earlier, turn))
                    if activity.stop.is_set():
                        break
                turn = replace(turn, touched=self._touched(turn) if self.overlay.exists() else None)
            except EngraftError as error:
                turn = replace(turn, error=str(error))
            self._change(turns=(*earlier, turn))

        with self._lock:
            self._require_idle()
            if not (self._store or self.overlay.exists()):
                raise InputError("There is no overlay to ask yet. Write the facts first.")
            earlier = self.state.turns
            self._change(turns=(*earlier, Turn(question)))
            self._start("reply", "Replying", work)

    def view(self) -> dict[str, Any]:
        """Return the small part of what the page shows, which is all but the facts and the turns."""
        with self._lock:
            activity, notice = self.activity, self.state.notice
        return {
            "model": self.model.name,
            "overlay": self.overlay.name,
            "store": self._store and self._store.name,
            "is_written": bool(self._seen),
            "can_undo": self.before is not None,
            "activity": activity and activity.view(),
            "notice": None if notice is None or (activity and activity.kind != "reply") else asdict(notice),
        }

    def _run(self, job: str, activity: Activity, **arguments: Any) -> Any:
        self._replier.unload()  # the job needs the memory
        return run_job(job, arguments | {"model": self._name, "threads": self._threads}, activity, activity.stop)

    def _touched(self, turn: Turn) -> tuple[Touched, ...]:
        """Those that the reply says come first, and then those with the most entries read."""
        reads = Counter(id for token in trace_text(self.overlay, turn.question, self.model) for id in token["facts"])
        touched = [
            Touched(
                f.id, f.subject, f.cue, f.answer, bool(find_phrase(f.answer, turn.overlay)), f.id in self.state.weak
            )
            for f in self.state.written
            if f.id in reads
        ]
        return tuple(sorted(touched, key=lambda fact: (not fact.said, -reads[fact.id])))

    def _start(self, kind: Kind, task: str, work: Callable[[Activity], None], if_stopped: str = "") -> None:
        """`if_stopped` is saved as the notice at once, so that it is there even if the command is killed."""

        def run() -> None:
            try:
                work(activity)
            except CancelledError:
                self._tell(Notice(if_stopped, "warning"))
            except (EngraftError, OSError) as error:
                self._tell(_notice(str(error), "error", activity))
            except Exception as error:
                logging.getLogger(__name__).exception("%s failed", task)
                self._tell(Notice(f"{task} failed ({error!r}). The terminal says more.", "error"))
            finally:
                with self._lock:
                    self.activity = None
                    self.watch()

        with self._lock:
            self._require_idle()
            self.activity = activity = Activity(kind, task)
            if if_stopped:
                self._tell(Notice(if_stopped, "warning"))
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
            save_state(state := replace(self.state, **changes), state_file(self.overlay))
            self.state = state
            if changes.keys() & {"facts", "notice"}:
                self.before = None


def _find(facts: Facts, id: str) -> Fact:
    if fact := next((fact for fact in facts if fact.id == id), None):
        return fact
    raise InputError("That fact is no longer in the list.")


def _count(facts: int) -> str:
    return f"{facts:,} fact{'s' * (facts != 1)}"


def _notice(text: str, kind: Any, activity: Activity) -> Notice:
    remarks, more = activity.remarks[:_MAX_REMARKS], len(activity.remarks) - _MAX_REMARKS
    return Notice(text, kind, (*remarks, *[f"And {more:,} more."] * (more > 0)))
