"""What the reading commands and the web page ask of the log.

`questions` and `answers` are the public JSON, and import nothing heavy. To add a query, write a
Question, its answer, and a function from one to the other, and list that function in
`queries.catalog`.
"""
