"""Complete the entries with what follows from comparing the calls with each other."""

from collections.abc import Mapping, Sequence

from dunnage.plan._entries import PlanEntry


def reconcile_entries(entries: Sequence[PlanEntry], conditional_entries: Sequence[PlanEntry]) -> list[PlanEntry]:
    """Return the calls of the script. `conditional_entries` are the regenerations that pending calls may need."""
    calls = [entry for entry in entries if not entry.is_regeneration]
    by_id = {entry.record.id: entry for entry in calls}
    for entry in entries:
        if entry.status == "invalid":
            entry.reason = (entry.record.error or "it was interrupted").partition("\n")[0]
    _mark_collisions(calls)
    _mark_duplicates(calls)
    for entry in calls:
        if entry.status == "pending" and not entry.reason:
            entry.reason = _describe_wait(entry, by_id)
    hits = {entry.key: entry for entry in reversed(calls) if entry.status == "cached"}
    for regeneration in entries:
        if regeneration.is_regeneration and regeneration.status != "cached" and regeneration.key in hits:
            hit = hits.pop(regeneration.key)
            hit.status = regeneration.status
            hit.reason = regeneration.reason or "its output was Temporary or evicted, and is needed again"
    for regeneration in conditional_entries:
        if regeneration.status != "cached" and regeneration.key in hits:
            hit = hits.pop(regeneration.key)
            hit.status, hit.reason = "pending", "its output was Temporary or evicted, and a pending call may need it"
    return _sort_topologically(calls, by_id)


def _sort_topologically(calls: Sequence[PlanEntry], by_id: Mapping[str, PlanEntry]) -> list[PlanEntry]:
    """Move each call that a `then` function has made before the calls that take its result."""
    ordered: dict[PlanEntry, None] = {}
    visited_groups: set[int] = set()  # Many calls may share one large group of parents.
    stack = [(entry, False) for entry in reversed(calls)]
    while stack:
        entry, has_visited_parents = stack.pop()
        if has_visited_parents or not entry.record.parent_groups:
            ordered.setdefault(entry)
        elif entry not in ordered:
            stack.append((entry, True))
            for group in reversed(entry.record.parent_groups):
                if id(group) not in visited_groups:
                    visited_groups.add(id(group))
                    stack += [(by_id[call_id], False) for call_id in reversed(group) if call_id in by_id]
    return list(ordered)


def _mark_collisions(calls: Sequence[PlanEntry]) -> None:
    """Publishing has compared the calls whose inputs exist. This compares each pending call with all others."""
    if not any(entry.status == "pending" and entry.locations for entry in calls):
        return
    signatures: dict[str, object] = {}
    for entry in calls:
        parents = tuple(signatures.get(call_id, call_id) for call_id in entry.record.parents)
        signatures[entry.record.id] = entry.key or hash((entry.signature, parents))
    owners: dict[str, PlanEntry] = {}
    for entry in sorted(calls, key=lambda entry: entry.status == "pending"):
        for location in entry.locations if entry.status != "invalid" else ():
            owner = owners.setdefault(location, entry)
            if entry.status == "pending" and signatures[owner.record.id] != signatures[entry.record.id]:
                entry.status = "invalid"
                entry.reason = f"{entry.record.label} and {owner.record.label} would both publish to {location}"


def _mark_duplicates(calls: Sequence[PlanEntry]) -> None:
    """A call is a hit if an equal one has finished by the time that it would start."""
    first_calls: dict[str, PlanEntry] = {}
    for entry in calls:
        if entry.status == "run" and entry.key and (first := first_calls.setdefault(entry.key, entry)) is not entry:
            entry.status, entry.reason = "pending", f"it equals the earlier call {first.record.label}"


def _describe_wait(entry: PlanEntry, by_id: Mapping[str, PlanEntry]) -> str:
    parents = [by_id[call_id] for call_id in entry.record.parents if call_id in by_id]
    blockers = [parent for parent in parents if not parent.has_result]
    if not blockers:
        return "waits for a future that has no result"
    suffix = f" and {len(blockers) - 1:,} more" if len(blockers) > 1 else ""
    return f"waits for {blockers[0].record.label}{suffix}"
