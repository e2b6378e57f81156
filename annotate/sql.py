"""Plain SQL for the hot paths, where building a query in the ORM takes most of the time.

Those are imports, and the requests that hand out a trace and store a submission. Use the ORM
everywhere else.
"""

import sqlite3
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import UTC
from functools import cache, lru_cache
from itertools import chain, compress, islice
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

import msgspec
from django.core.exceptions import EmptyResultSet
from django.db import DEFAULT_DB_ALIAS, connection, connections, models
from django.db.models.base import ModelState

M = TypeVar("M", bound=models.Model)
Parameters = Sequence[Any] | Mapping[str, Any]

MAX_ID = 2**63 - 1
_ROWS_AT_ONCE = 100  # so that SQLite can use a statement again
_KEPT_CURSORS = 100  # as many statements as psycopg keeps prepared
_thread = threading.local()
_encode = msgspec.json.Encoder().encode


def fetch_prepared(sql: str, parameters: Parameters) -> list[Any]:
    """Run a frequent statement and return its rows. PostgreSQL plans it once a connection."""
    database = connections[DEFAULT_DB_ALIAS]
    # Django can log and watch only the statements of its own cursors.
    if database.vendor != "postgresql" or database.queries_logged or database.execute_wrappers:
        return fetch(sql, parameters)
    database.close_if_health_check_failed()
    database.ensure_connection()
    database.validate_no_broken_transaction()
    with database.wrap_database_errors:
        sql, cursor = _kept_cursor(database.connection, sql)
        return list(cursor.execute(sql, parameters).fetchall())


def fetch(sql: str, parameters: Parameters = ()) -> list[Any]:
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        return list(cursor.fetchall())


def _kept_cursor(link: Any, sql: str) -> tuple[str, Any]:
    """Django's cursors bind parameters on the client, so they never prepare a statement.

    psycopg's own keeps its adapters while it is given the same string object, which halves the
    cost of a short statement.
    """
    if getattr(_thread, "link", None) is not link:
        from psycopg import Cursor  # slow to import, and SQLite has no need of it

        _thread.link = link
        _thread.cursors = lru_cache(_KEPT_CURSORS)(lambda sql: (sql, Cursor(link)))
    return _thread.cursors(sql)  # type: ignore[no-any-return]


def id_list(ids: Collection[int]) -> str:
    """Write ids for `IN (...)`. As parameters they take longer than the database's own work."""
    return ", ".join([f"{pk:d}" for pk in ids]) or "NULL"


def fetch_among(
    sql: str, ids: Collection[int], **tables: type[models.Model]
) -> list[tuple[Any, ...]]:
    """Like `fetch_models`, for a query with one `IN ({ids})`. It is prepared only for one id."""
    if len(ids) == 1:
        return fetch_models(sql.replace("{ids}", "%s"), list(ids), (), **tables)
    sql, readers = _selecting(sql, (), *tables.items())
    return _with_instances(fetch(sql.replace("{ids}", id_list(ids)), ()), readers)


def fetch_models(
    sql: str, parameters: Parameters, defer: tuple[str, ...] = (), **tables: type[models.Model]
) -> list[tuple[Any, ...]]:
    """Run `SELECT {columns} ...`, and return one model instance a table in each row.

    `tables` maps the query's aliases to models. Columns after `{columns}` are returned as they are.
    """
    sql, readers = _selecting(sql, defer, *tables.items())
    return _with_instances(fetch_prepared(sql, parameters), readers)


@lru_cache(_KEPT_CURSORS)
def _selecting(
    sql: str, defer: tuple[str, ...], *tables: tuple[str, type[models.Model]]
) -> tuple[str, list["_Reader"]]:
    readers = {alias: _reader(model, defer) for alias, model in tables}
    columns = ", ".join(each.columns.format(alias) for alias, each in readers.items())
    return sql.replace("{columns}", columns), list(readers.values())


def _with_instances(rows: list[Any], readers: list["_Reader"]) -> list[tuple[Any, ...]]:
    return [(*[each.instance(row) for each in readers], *row) for row in map(iter, rows)]


def fetch_values(rows: "models.QuerySet[Any]", names: Sequence[str]) -> list[dict[str, Any]]:
    """Like `rows.values(*names)`, for fields and those of related rows, with quicker converters."""
    sql, parameters = rows.values_list(*names).query.sql_with_params()
    found = [dict(zip(names, row, strict=True)) for row in fetch(sql, parameters)]
    for name in names:
        if convert := _converter(_field_at(rows.model, name)):
            for row in found:
                if row[name] is not None:
                    row[name] = convert(row[name])
    return found


def _field_at(model: type[models.Model], path: str) -> Any:
    name, _, rest = path.partition("__")
    field: Any = model._meta.pk if name == "pk" else model._meta.get_field(name)
    return _field_at(field.related_model, rest) if rest else field


def filter_models(model: type[M], where: str, parameters: Parameters) -> list[M]:
    """Return the instances whose rows meet a condition. The table's alias is `t`."""
    sql = f"SELECT {{columns}} FROM {model._meta.db_table} t WHERE {where}"
    return [each for (each,) in fetch_models(sql, parameters, t=model)]


def for_update() -> str:
    """Return the clause that locks the selected rows. SQLite has one writer, and needs none."""
    return "FOR NO KEY UPDATE" if connection.features.has_select_for_update else ""


def lock_and_refresh(instance: models.Model, fields: tuple[str, ...]) -> None:
    """Lock the instance's row until the transaction ends, and read these fields again."""
    meta = instance._meta
    reader = _reader(type(instance), only=fields)
    sql = f"SELECT {reader.columns.format('t')} FROM {meta.db_table} t WHERE id = %s {for_update()}"
    [row] = fetch_prepared(sql, [instance.pk])
    for name, value in zip(reader.names, reader.values(iter(row)), strict=True):
        setattr(instance, name, value)


def save(instance: models.Model, update_fields: tuple[str, ...] = ()) -> None:
    """Like `Model.save`, but with no signals, and no field may hold an expression."""
    database = connections[DEFAULT_DB_ALIAS]
    fields, inserting, updating = _writer(type(instance), update_fields)
    values = [
        field.get_db_prep_save(getattr(instance, field.attname), database) for field in fields
    ]
    if instance.pk is not None:
        fetch_prepared(updating, [*values, instance.pk])
        return
    [(instance.pk,)] = fetch_prepared(inserting, values)
    instance._state.adding, instance._state.db = False, DEFAULT_DB_ALIAS


@cache
def _writer(
    model: type[models.Model], only: tuple[str, ...]
) -> tuple[list["models.Field[Any, Any]"], str, str]:
    """Return the fields to write, and the statements that insert and update them."""
    fields = [f for f in model._meta.fields if not f.primary_key and (f.name in only or not only)]
    table, columns = model._meta.db_table, [f'"{field.column}"' for field in fields]
    places, changes = ", ".join("%s" for _ in fields), ", ".join(f"{c} = %s" for c in columns)
    return (
        fields,
        f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({places}) RETURNING id",
        f"UPDATE {table} SET {changes} WHERE id = %s RETURNING id",
    )


def insert(model: type[models.Model], rows: Sequence[dict[str, Any]]) -> None:
    """Insert rows that all have the same columns. PostgreSQL takes them by `COPY`.

    `bulk_create` spends most of an import building and adapting model instances. This takes plain
    values, and fills in no defaults. A JSON column also takes Structs, and `msgspec.Raw`.
    Call it in a write transaction.
    """
    if not rows:
        return
    database = connections[DEFAULT_DB_ALIAS]
    quote, names = database.ops.quote_name, list(rows[0])
    fields = {field.attname: field for field in model._meta.fields}
    columns = [_adapted(fields[name], [*map(itemgetter(name), rows)]) for name in names]
    target = f"{quote(model._meta.db_table)} ({', '.join(map(quote, names))})"
    with database.cursor() as cursor:
        if len(rows) == 1:  # COPY's second round trip would cost more than it saves
            places = ", ".join(["%s"] * len(names))
            cursor.execute(f"INSERT INTO {target} VALUES ({places})", [*chain(*columns)])
            return
        database.validate_no_broken_transaction()
        with database.wrap_database_errors:
            if database.vendor == "postgresql":
                with cursor.copy(f"COPY {target} FROM STDIN") as copy:
                    for row in zip(*columns, strict=True):
                        copy.write_row(row)
            else:
                _insert_into_sqlite(cursor.connection, target, columns)


def _insert_into_sqlite(link: sqlite3.Connection, target: str, columns: list[list[Any]]) -> None:
    """Django's cursor would rewrite every placeholder, and None is the slowest value to bind."""
    count = len(columns[0])
    places = ["NULL" if each.count(None) == count else "?" for each in columns]
    values = zip(*compress(columns, map("?".__eq__, places)), strict=True)
    for start in range(0, count, _ROWS_AT_ONCE):
        size = min(_ROWS_AT_ONCE, count - start)
        rows = ", ".join([f"({', '.join(places)})"] * size)
        # OR FAIL leaves the rollback to the transaction, and so copies no pages for the statement.
        sql = f"INSERT OR FAIL INTO {target} VALUES {rows}"
        link.execute(sql, [*chain.from_iterable(islice(values, size))])


def update(model: type[models.Model], rows: Mapping[int, dict[str, Any]]) -> None:
    """Give each row, by its id, values of its own for the same columns."""
    if not rows:
        return
    quote, names = connection.ops.quote_name, list(next(iter(rows.values())))
    fields = {field.attname: field for field in model._meta.fields}
    columns = [_adapted(fields[name], [row[name] for row in rows.values()]) for name in names]
    changes = ", ".join(f"{quote(name)} = %s" for name in names)
    with connection.cursor() as cursor:
        cursor.executemany(
            f"UPDATE {model._meta.db_table} SET {changes} WHERE {model._meta.pk.column} = %s",
            list(zip(*columns, rows, strict=True)),
        )


def delete(rows: "models.QuerySet[Any]") -> int:
    """Delete these rows alone. Whatever refers to them must be mended before the commit."""
    meta = rows.model._meta
    try:
        chosen, parameters = rows.values("pk").query.sql_with_params()
    except EmptyResultSet:
        return 0
    with connection.cursor() as cursor:
        sql = f"DELETE FROM {meta.db_table} WHERE {meta.pk.column} IN ({chosen})"
        cursor.execute(sql, parameters)
        return int(cursor.rowcount)


def reserve_ids(model: type[models.Model], count: int) -> Sequence[int]:
    """Take rising ids from the table's sequence. Call it in a write transaction."""
    table = model._meta.db_table
    if not count:
        return []
    if connection.vendor == "postgresql":
        # The subquery finds the sequence once, and not for each id.
        sequence = "(SELECT pg_get_serial_sequence(%s, 'id')::regclass)"
        sql = f"SELECT array_agg(nextval({sequence})) FROM generate_series(1, %s)"
        return sorted(fetch_prepared(sql, [table, count])[0][0])
    sql = "UPDATE sqlite_sequence SET seq = seq + %s WHERE name = %s RETURNING seq"
    if not (rows := fetch_prepared(sql, [count, table])):
        sql = "INSERT INTO sqlite_sequence (seq, name) VALUES (%s, %s) RETURNING seq"
        rows = fetch_prepared(sql, [count, table])
    return range(rows[0][0] - count + 1, rows[0][0] + 1)


def _adapted(field: "models.Field[Any, Any]", values: list[Any]) -> list[Any]:
    if isinstance(field, models.JSONField):
        return [None if value is None else _encode(value).decode() for value in values]
    if isinstance(field, models.DateTimeField):
        adapted = {each: connection.ops.adapt_datetimefield_value(each) for each in set(values)}
        return [adapted[each] for each in values]
    if isinstance(field, models.UUIDField):
        return [field.get_db_prep_value(value, connection) for value in values]
    return values


class _Reader(NamedTuple):
    """Turns the database's values of some fields into Python's."""

    model: type[models.Model]
    names: list[str]
    # The list to select, with {0} for the table's alias.
    columns: str
    converters: dict[int, Callable[[Any], Any]]

    def values(self, row: Iterator[Any]) -> list[Any]:
        values = list(islice(row, len(self.names)))
        for at, convert in self.converters.items():
            if values[at] is not None:
                values[at] = convert(values[at])
        return values

    def instance(self, row: Iterator[Any]) -> models.Model:
        """Made as unpickling makes one. `from_db` sets each field in turn, and sends signals."""
        instance, state = self.model.__new__(self.model), ModelState()
        state.adding, state.db = False, DEFAULT_DB_ALIAS
        vars(instance).update(zip(self.names, self.values(row), strict=True), _state=state)
        return instance


@cache
def _reader(
    model: type[models.Model], defer: tuple[str, ...] = (), only: tuple[str, ...] = ()
) -> _Reader:
    fields = [f for f in model._meta.fields if f.name not in defer and (f.name in only or not only)]
    return _Reader(
        model,
        [field.attname for field in fields],
        ", ".join(f'{{0}}."{field.column}"' for field in fields),
        {at: convert for at, field in enumerate(fields) if (convert := _converter(field))},
    )


def _converter(field: "models.Field[Any, Any]") -> Callable[[Any], Any] | None:
    if isinstance(field, models.JSONField):
        return msgspec.json.decode
    if isinstance(field, models.UUIDField):
        return field.to_python
    if isinstance(field, models.DateTimeField):
        return lambda time: time if time.tzinfo else time.replace(tzinfo=UTC)  # SQLite keeps none
    return None
