"""What the cost of each request was spent on.

`segments` cuts the requests of a folded unit into segments, and replays a segment through the rules of `context`,
`indicators` and `replay`. These four modules are pure. `threads` stores the segments and keeps them current.
"""
