"""Everything that is guessed about a table, from its columns' names and the look of its cells.

`schema.propose` is the way in. Its result is a schema that the user can read and overrule. The one
guess that a schema cannot hold, where the table stands in its file, is in `layout`. The rules in
`doubts` choose nothing: they only refuse a column, or remark on it.
"""
