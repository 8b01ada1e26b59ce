"""The notes that tell the reader of an evaluation how it came about."""

from dataclasses import replace

from kwikbandit.core.errors import brief
from kwikbandit.offline.leaks import CAME_AFTER
from kwikbandit.offline.log import Log
from kwikbandit.offline.result import Evaluation
from kwikbandit.offline.targets import ReplayedBandit, Target


def with_caveats(
    result: Evaluation, log: Log, target: Target, estimated: bool, disagreement: str | None
) -> Evaluation:
    """Add the notes. If the logged probabilities disagree with the frequencies, withdraw the verdict."""
    notes = []
    if (subject := log.origin.subject) is not None:
        notes.append(
            f"Rows that share {brief(subject)} are not independent, so the evidence is that of "
            f"{log.summary.units:,.0f} subjects."
        )
    for name, reason in log.columns.left_out.items():
        if reason == CAME_AFTER:
            notes.append(
                f"Column {brief(name)} predicts the action better than the probabilities allow, so it was "
                "taken for a result of the action. If it was known before, the probabilities are wrong."
            )
    if result.retrained:
        notes.append(
            "The model had learned from rows of this log, so it was retrained "
            "from scratch, forward in time, and "
            "scored on each row before it learned it. This is its average "
            "while learning, not its final value."
        )
    if isinstance(target, ReplayedBandit):
        notes.append(
            f"In the replay the policy learned from the {target.rounds:,} rows that matched its own choices, "
            "where in service it would have had them all. The verdict allows for that."
        )
    if estimated:
        notes.append(
            "The probabilities are estimated, not logged. The intervals leave "
            "out their error, and hold only if "
            "the context has everything that the logging policy went by."
        )
        result = replace(result, reason=f"{result.reason} This rests on estimated probabilities.")
    if len(log.summary.positions) > 1:
        notes.append(
            f"The log has {len(log.summary.positions)} slots, and all figures are for one slot on average."
        )
    if result.estimator == "dm":
        notes.append(
            "The direct method is only as good as its model, so the intervals are the doubly robust ones."
        )
    if log.skipped:
        notes.append(f"{log.skipped:,} bad rows of the source were skipped.")
    if log.origin.late:
        notes.append(
            f"Rewards that came after their window are not counted: {log.origin.late:,} in the export. "
            "If they matter, add the column late_reward to reward, and widen reward_window."
        )
    if log.origin.split_has_changed and not disagreement:
        disagreement = "the split between the actions changed over time, and the probabilities do not show it"
    if disagreement:
        reason = (
            "The logged probabilities do not agree with the logged "
            f"frequencies: {disagreement}. Every estimate "
            "rests on them, so check how they are recorded, and whether rows were filtered or overridden."
        )
        result = replace(
            result, verdict="cannot tell", reason=reason, more_rows=None, probabilities_agree=False
        )
    return replace(result, notes=(*notes, *result.notes), probabilities_estimated=estimated)


def not_worse_for_learning(result: Evaluation) -> Evaluation:
    """Withdraw a verdict of "worse" from a policy that had learned less than it would in service."""
    if result.verdict != "worse":
        return result
    low, high = (result.figure(-end) for end in result.lift_interval)
    reason = (
        f"While it learned, the policy earned {high} to {low} less a decision than the one that wrote the "
        "log, but it may do better once trained. Evaluate a trained model on fresh rows."
    )
    return replace(result, verdict="cannot tell", reason=reason)
