"""The fast paths for JSON give the rows that reading line by line gives."""

import json

import pytest

import kwikbandit as kb
from kwikbandit.offline.rows import concatenate
from kwikbandit.tables import json_shapes, text


def decision(row, context, **changes):
    multi = [{"_tag": tag, "j": [{"size": size + row // 150}]} for size, tag in enumerate("abc")]
    label = {"_label_cost": -(row % 2), "_label_probability": 0.25, "_labelIndex": row % 3}
    stamps = {"EventId": f"e:{row}", "Timestamp": f"2024-01-01T00:{row // 60:02}:{row % 60:02}Z"}
    ranking = {"a": [row % 3 + 1, 3] if row % 7 == 0 else [2, 3, 1], "p": [0.5, 0.25, 0.25]}
    return label | stamps | ranking | {"c": context | {"_multi": multi}} | changes


def plain(row):
    return {"s": {"age": row, "at": "9:30", "vip": row % 2 == 0}, "tags": ["a:b", str(row)], "_hidden": 1}


def personalizer(row):
    return {"FromUrl": [{"user": {"user_id": row, "w": row / 2}}, {"user": {"town": "x"}, "n": True}]}


def offering(candidate):
    """Lines whose candidates are `candidate(row, place)`."""
    return lambda row: decision(
        row, {}, c={"x": row, "_multi": [candidate(row, place) for place in range(3)]}
    )


def logged(row, context, **more):
    return {"action": "ab"[row % 2], "reward": row % 3 / 2, "probability": 0.5, "context": context} | more


REGULAR = {
    "plain": lambda row: decision(row, plain(row)),
    "personalizer": lambda row: decision(row, personalizer(row)),
    "no context": lambda row: decision(row, {}),
    "late fields": lambda row: decision(row, {"s": {"x": 1, **({"y": 0.5} if row > 170 else {})}}),
    "absent namespace": lambda row: decision(row, {"x": 1, **({"s": {"y": "a"}} if row % 2 else {})}),
    "dropped": lambda row: decision(row, plain(row), pdrop=row % 5 / 4),
    "skipped": lambda row: decision(row, plain(row), **({"_skipLearn": True} if row % 4 else {})),
    "checkpoints": lambda row: decision(row, plain(row)) if row % 9 else [{"Offset": "5"}],
    "absent floats": lambda row: decision(row, {"x": 1, **({"s": {"y": row / 4}} if row % 3 else {})}),
    "whole ids": lambda row: decision(row, {"u": {"user_id": row % 7, "paid": row}}),
    "items in turn": offering(lambda row, at: {"_tag": f"i{(row + at) % 9}", "n": (row + at) % 9}),
    "scored items": offering(
        lambda row, at: {
            "_tag": f"é:{at}",
            "a": {"score": row / 7, "n": row, "shop_id": at, "on": at > 0},
            "t": ["x"],
        }
    ),
    "scored wrapped items": offering(
        lambda row, at: {"_tag": at, "i": {"constant": 1, "id": "x"}, "j": [{"n": row}, {"s": "a\nb"}]}
    ),
    "untagged items": offering(lambda row, at: {"n": row + at / 3}),
    "tags that repeat": offering(lambda row, at: {"_tag": f"i{row * at}" if row % 2 else "i", "n": row}),
    "tags of two types": offering(lambda row, at: {"_tag": 3 * row + at if row % 2 else 0.5}),
    "bare items": offering(lambda row, at: {"_tag": f"i{row}{at}" if at else "$"}),
    "unlike items": offering(lambda row, at: {"_tag": at, "abc"[at]: row}),
    "items with text": offering(lambda row, at: {"_tag": at, "_text": f"red {row}"}),
    "items with a tag mark": offering(lambda row, at: {"_tag": at, "$": row}),
    "contexts": lambda row: logged(row, {"u": {"age": row, "at": "9:30"}, "v": [row, 0.5]}),
    "candidates": lambda row: logged(row, {"x": row / 2}, candidates=["a", "b"]),
}
IRREGULAR = {
    "repeated names": lambda row: decision(row, {"s": [{"n": 1}, {"n": row}]}),
    "text": lambda row: decision(row, {"_text": "red shoes"}),
    "null": lambda row: decision(row, {"FromUrl": [{"n": None if row % 50 == 0 else "x"}]}),
    "mixed types": lambda row: decision(row, {"n": "x" if row == 100 else 1}),
    "ids of two types": lambda row: decision(row, {"shop_id": row if row % 2 else 0.5}),
    "a slate": offering(lambda row, at: {"_tag": at, **({"_slot_id": 0} if row == 100 else {})}),
    "a bad item": offering(lambda row, at: 5 if row == 100 else {"_tag": at, "n": row}),
    "bad label": lambda row: decision(row, plain(row), **({"_labelIndex": 3} if row == 100 else {})),
    "half a label": lambda row: {"_label_Action": 1, "c": {}} if row == 100 else decision(row, {}),
    "absent context field": lambda row: logged(row, {"x": 1} if row % 2 else {"y": 1}),
    "tagged": lambda row: logged(row, {"q": {"$": "text", "v": "red shoes"}}),
}


def contents(path):
    log = kb.read_log(path, skip_bad_rows=True)
    rows = concatenate([partition.load() for partition in log.partitions])
    table = log.to_polars().drop("context").to_dicts()
    for row in table:
        row |= {name: json.loads(row.get(name) or "null") for name in ("candidates", "features")}
    hashes = log.fingerprint()
    seen = [hashes[view]["hashes"].tolist() for view in ("rows", "stamps")]
    return rows, (rows.raw_contexts(), table, seen, log.bad_rows, log.unfinished)


@pytest.mark.parametrize("name", [*REGULAR, *IRREGULAR])
def test_columns_hold_what_the_lines_say(name, tmp_path, monkeypatch):
    path = tmp_path / "log.json"
    path.write_text("\n".join(json.dumps((REGULAR | IRREGULAR)[name](row)) for row in range(1, 200)))
    monkeypatch.setattr(text, "BLOCK_SIZE", path.stat().st_size * 2 // 3)
    monkeypatch.setattr(json_shapes, "_PIECE_BYTES", 2000)
    rows, quick = contents(path)
    assert hasattr(rows.contexts, "width") == (name in REGULAR)
    monkeypatch.setattr(json_shapes.ShapeDecoder, "decode", lambda *_: None)
    assert quick == contents(path)[1]


@pytest.mark.parametrize(
    "line", [b'{"n":1,"n":2}', b'{"s":"\\u003a","n":1,"n":2}', b'{"n":1}{"n":2}', b"[1]"]
)
def test_lines_that_would_lose_something_are_left_to_the_caller(line):
    assert json_shapes.ShapeDecoder(lambda path: False).decode(line + b"\n", 1) is None
