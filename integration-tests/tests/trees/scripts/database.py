"""Writes and checks the SQLite database out/study.db.

database.py grow MODE     keeps a journal open at 1,000 rows until `go` exists, and ends with 12,000
database.py churn MODE    commits transactions for ever
database.py count TABLE   checks the database, and prints how many rows the table has
"""

import itertools
import os
import sqlite3
import sys
import time


def create(database: sqlite3.Connection, mode: str, rows: int) -> None:
    database.execute(f"pragma journal_mode = {mode}")
    # With so small a cache, a transaction writes to the file before it commits.
    database.execute("pragma cache_size = 10")
    database.execute("begin")
    database.execute("create table rows (id integer primary key, balance integer, data blob)")
    database.execute("create index by_balance on rows (balance)")
    insert(database, rows)
    database.execute("commit")


def insert(database: sqlite3.Connection, rows: int) -> None:
    values = ([os.urandom(300)] for _ in range(rows))
    database.executemany("insert into rows values (null, 0, ?)", values)


def grow(database: sqlite3.Connection, mode: str) -> None:
    create(database, mode, 1000)
    database.execute("begin")
    database.execute("update rows set data = randomblob(300)")
    print("the journal is open")
    while not os.path.exists("go"):
        time.sleep(0.01)
    insert(database, 11_000)
    database.execute("commit")


def churn(database: sqlite3.Connection, mode: str) -> None:
    create(database, mode, 10_000)
    for turn in itertools.count():
        # Each transaction changes pages all over the file, and leaves the sum of balances at 0.
        database.execute("begin")
        for sign, remainder in [(1, turn % 100), (-1, (turn + 37) % 100)]:
            change = "update rows set balance = balance + ? where id <= 10000 and id % 100 = ?"
            database.execute(change, [sign * turn, remainder])
        insert(database, 1)
        database.execute("commit")
        time.sleep(0.01)


def count(database: sqlite3.Connection, table: str) -> None:
    assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
    if not database.execute("select 1 from sqlite_master where name = ?", [table]).fetchone():
        print(0)
        return
    if table == "rows":
        assert database.execute("select sum(balance) from rows").fetchone() == (0,)
    print(database.execute(f"select count(*) from {table}").fetchone()[0])


if __name__ == "__main__":
    connection = sqlite3.connect("out/study.db", isolation_level=None, timeout=60)
    {"grow": grow, "churn": churn, "count": count}[sys.argv[1]](connection, sys.argv[2])
    connection.close()
