"""Real databases with tables to read."""

import sqlalchemy as sa

from support.toys import messages

TICKETS = "id integer primary key, body text, topic text"


def execute(url, *statements):
    engine = sa.create_engine(url, poolclass=sa.NullPool)
    with engine.begin() as connection:
        for statement in statements:
            connection.exec_driver_sql(statement, execution_options={"no_parameters": True})


def make_table(url, name, columns, rows):
    """Create a table afresh. Its name and columns are SQL."""
    execute(url, f"DROP TABLE IF EXISTS {name}", f"CREATE TABLE {name} ({columns})")
    if rows:
        marks = ", ".join(f":c{index}" for index in range(len(rows[0])))
        values = [{f"c{index}": cell for index, cell in enumerate(row)} for row in rows]
        with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
            connection.execute(sa.text(f"INSERT INTO {name} VALUES ({marks})"), values)


def tickets(count):
    return [(number, *row) for number, row in enumerate(messages(count), 1)]
