"""What the cost of each request was spent on.

`cutting` divides the requests of a folded unit into segments. `segments` replays a segment through the rules of
`context`, `indicators` and `replay`. These five modules are pure. `threads` stores the segments and keeps them current.
"""
