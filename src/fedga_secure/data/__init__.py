"""From data files to a model's rows, and from a finished run to predictions.

A table takes three steps, each in a package of its own:

- `readers` turns a file of any format into a `table.Table` of cells.
- `guessing` proposes a schema: what each column is. All rules of thumb live there.
- `checking` holds a table against a schema, and gives its `rows.Rows` or refuses it.

`cells` and `quantities` say what a cell's text means, for all three. `sources` runs the steps for
a config, and `partition` divides the rows among sites, and between training and test.
"""
