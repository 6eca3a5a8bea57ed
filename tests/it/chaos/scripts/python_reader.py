"""Reads for the fault test through the Python reader's own calls."""

import sys

import walcache
from serving import serve

cache = walcache.Cache(*sys.argv[1:])


def read(kind, table=None, values=(), sql=None, window=None, token=None):
    reader = cache.after(token)
    if kind == "token":
        return [cache.token()]
    if sql:
        return [reader.query(sql.replace("$1", "%s"), values)]
    rows = reader.table(table)
    if kind == "id":
        return [rows.get(values[0])] if len(values) == 1 else rows.get_many(values)
    if kind == "email":
        return [rows.get_by("email", values[0])]
    if kind == "shelf":
        return [rows.list(where={"shelf": values[0]}, order_by=["-stamp"], **window)]
    return [rows.list(where={"team": values[0]})]


serve(read, cache.stats)
