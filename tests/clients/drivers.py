"""Usage: drivers.py PORT psycopg|asyncpg|sqlalchemy. See tests/it/proxy/clients.rs."""

import asyncio
import sys

PORT, DRIVER = sys.argv[1:]
URL = f"postgresql://app@127.0.0.1:{PORT}/postgres"
READ = "select a.id, a.name, b.at from items a join items b on b.id = a.g where a.id = {}"
WRITE = "update items set name = {} where id = 1"
NAMES, READS = "abcde", range(10)


def with_psycopg():
    import psycopg

    with psycopg.connect(URL, autocommit=True) as connection:
        for name in NAMES:
            connection.execute(WRITE.format("%s"), [name])
            for _ in READS:
                print(connection.execute(READ.format("%s"), [1]).fetchall())
                with connection.transaction():
                    print(connection.execute(READ.format("%s"), [1], binary=True).fetchall())


async def with_asyncpg():
    import asyncpg

    async with asyncpg.create_pool(URL, min_size=1, max_size=1) as pool:
        for name in NAMES:
            await pool.execute(WRITE.format("$1"), name)
            for _ in READS:
                print(await pool.fetchrow(READ.format("$1"), 1))
                async with pool.acquire() as connection, connection.transaction():
                    print(await connection.fetch(READ.format("$1"), 1))


def with_sqlalchemy():
    from sqlalchemy import MetaData, Table, create_engine, select, update

    engine = create_engine(URL.replace("postgresql", "postgresql+psycopg2"), pool_pre_ping=True)
    a = Table("items", MetaData(), autoload_with=engine)
    b = a.alias()
    read = select(a.c.id, a.c.name, b.c.at).join(b, b.c.id == a.c.g).where(a.c.id == 1)
    for name in NAMES:
        with engine.begin() as connection:
            connection.execute(update(a).where(a.c.id == 1).values(name=name))
        for _ in READS:
            with engine.connect() as connection:
                print(connection.execute(read).all())
                print(connection.execute(read).all())


{"psycopg": with_psycopg, "asyncpg": lambda: asyncio.run(with_asyncpg()), "sqlalchemy": with_sqlalchemy}[DRIVER]()
