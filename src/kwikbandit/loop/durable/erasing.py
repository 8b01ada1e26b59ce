"""Erasing people and fields from a durable bandit's log and model."""

from typing import Any

from kwikbandit.loop import configuring, erasure, fields
from kwikbandit.loop.durable.base import DurableBase
from kwikbandit.loop.erasure import Erasure
from kwikbandit.loop.formats import Unlogged


class ErasingMixin(DurableBase):
    def forget(
        self,
        subject: Any,
        *,
        field: str | None = None,
        unlogged: Unlogged | None = None,
        compact: bool = True,
    ) -> Erasure:
        """Erase a person's decisions, and relearn the model and every snapshot without them.

        Decisions go on meanwhile. Each call reads the whole log, so give many subjects in one call.

        Args:
            subject: The person's id, or a list of up to 100,000.
            field: The field of a context that names them. By default, the setting `subject`.
            unlogged: What to do with learning that the log cannot redo, because it was pruned or a trained
                model was handed in: "keep" it or "discard" it. If there is any, this must be given.
            compact: Whether to rewrite a SQLite file, so that the erased bytes leave it.

        Examples:
            >>> with kb.connect("shop.db") as connection:
            ...     bandit = connection.bandit("home", ["boots", "sandals"], subject="user")
            ...     _ = bandit.choose_many([{"user": "ann"}, {"user": "bob"}])
            ...     bandit.forget("ann", compact=False).decisions
            1
        """
        return erasure.forget(self._follower, subject, field, unlogged, compact)

    def drop_field(self, field: str, *, unlogged: Unlogged | None = None, compact: bool = True) -> Erasure:
        """Erase a field from every context, past and future, and relearn without it.

        Args:
            field: Its name. A dot leads into nested fields. It joins the setting `ignore`.
            unlogged: As for `forget`.
            compact: As for `forget`.
        """
        dropped = fields.check_name(field)
        return configuring.configure(self._follower, {}, unlogged, dropped=dropped, compact=compact)
