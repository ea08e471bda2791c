"""Reflects the sample shop with SQLAlchemy, queries it, and prints what it finds."""

import sys

from sqlalchemy import MetaData, Table, create_engine, inspect, select

driver, port = sys.argv[1:]
engine = create_engine(f"postgresql+{driver}://reader@127.0.0.1:{port}/silt")
print("schemas:", *inspect(engine).get_schema_names())
print("tables:", *sorted(inspect(engine).get_table_names()))
everything = MetaData()
everything.reflect(engine, schema="history")
print("reflected:", *sorted(everything.tables))
orders = Table("orders", MetaData(), autoload_with=engine)
print("columns:", *(f"{column.name} {column.type}" for column in orders.columns))
history = everything.tables["history.orders"]
with engine.connect() as db:
    query = select(history.c.status).where(history.c.id == 1001).order_by(history.c._valid_from).limit(5)
    print("history:", *db.scalars(query))
